"""The LiteRT export. Its converter has an environment of its own."""

import sys
from pathlib import Path

import pytest

import cardfast


def test_litert(shapes, cli):
    pytest.importorskip("litert_torch")
    run = cardfast.train(shapes, "cnn", channels=(32, 64), epochs=8, bs=8, report=False)
    sizes = []
    for options in (["--precision", "ring=0.5"], ["--int8"]):
        done = cli("export", run.path, "--format", "litert", "--json", *options).json
        assert done["agreed"] == done["checked"] == 30
        sizes.append(Path(done["path"]).stat().st_size)
    assert sizes[1] < sizes[0] / 2

    path = run.path / "model.tflite"
    cardfast.export(run, "same.onnx", precision={"ring": 0.5})
    from_onnx, from_litert = (cardfast.predict(file, shapes / "test") for file in ("same.onnx", path))
    assert [(a.label, a.sure) for a in from_onnx] == [(a.label, a.sure) for a in from_litert]
    assert cardfast.evaluate(path).accuracy == cardfast.evaluate("same.onnx", data=shapes / "test").accuracy
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert cli("predict", path, shapes).refused("damaged")


def test_a_missing_converter_says_what_to_install(run, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "litert_torch", None)
    assert cli("export", run.path, "--format", "litert", "-o", "a.tflite").refused("litert_torch", "pip install")
    assert not list(Path().iterdir())
