import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

import cardfast
from cardfast import CardfastError
from cardfast.data.decoding.pixels import Preprocessing, to_pixels
from cardfast.exporting import resize
from cardfast.models.calibration import CalibratedClassifier
from pictures import CLASSES, make_folder, picture, read


@pytest.mark.parametrize(
    "options",
    [
        {"model": "mlp", "grey": True, "loop": "plain"},
        {"model": "cnn", "loss": "binary", "head": "conv", "channels": (4,)},
        {"model": "test_efficientnet", "size": 32, "grey": True},
        {"model": "test_vit", "size": 32},
    ],
    ids=lambda options: options["model"],
)
def test_every_kind_of_model(tmp_path, cli, options):
    run = cardfast.train(make_folder(tmp_path, classes=("a", "b")), epochs=4, pretrained=False, report=False, **options)
    done = cli("export", run.path, "--json").json
    assert done["checked"] == done["agreed"] == 4 and done["max_probability_difference"] < 1e-4
    ours, exported = (cardfast.predict(subject, tmp_path) for subject in (run, done["path"]))
    assert [a.confidence for a in ours] == pytest.approx([a.confidence for a in exported], abs=1e-4)


def test_from_a_notebook_to_a_shell(shapes):
    learn = cardfast.learner(cardfast.dataloaders(shapes), "mlp")
    learn.fine_tune(6)
    cardfast.save_run(learn, "run")
    subprocess.run([sys.executable, "-m", "cardfast", "export", "run", "-o", "shell.onnx"], check=True)
    file = shapes / "test/disc/0.png"
    answer = cardfast.Predictor("shell.onnx").predict(file)
    assert answer.label == learn.predict(file)[0]
    assert answer.confidence == pytest.approx(cardfast.predict(learn, file).confidence, abs=1e-5)


@pytest.mark.parametrize("size", [(16, 16), (7, 9), (300, 47), (16, 17), (1, 1)])
def test_the_graphs_resize_is_pillows(size):
    session = onnxruntime.InferenceSession(resize.resize_graph(Preprocessing(16)).SerializeToString())
    pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    [levels] = session.run(None, {"pixels": pixels[None]})
    assert np.abs(levels[0] - to_pixels(pixels, Preprocessing(16))).max() <= (size != (16, 16))


@pytest.mark.parametrize("fault", ["channels", "resize"])
def test_a_wrong_export_leaves_the_old_file(run, cli, monkeypatch, fault):
    forward = CalibratedClassifier.forward
    if fault == "channels":

        def swapped_in_the_graph(self, levels):
            return forward(self, levels.flip(1) if torch.onnx.is_in_onnx_export() else levels)

        monkeypatch.setattr(CalibratedClassifier, "forward", swapped_in_the_graph)
    else:
        monkeypatch.setattr(resize, "_WEIGHTS", resize._WEIGHTS.replace("Max(", "Min("))  # no antialiasing
    Path("model.onnx").write_text("an older cardfast_format")
    done = cli("export", run.path, "-o", "model.onnx")
    assert done.status == 1 and "tolerance" in done.err
    assert [file.read_text() for file in Path().iterdir()] == ["an older cardfast_format"]


def test_export_when_the_data_has_moved(tmp_path, cli):
    run = cardfast.train(make_folder(tmp_path / "private"), "mlp", epochs=1, report=False)
    (tmp_path / "private").rename(tmp_path / "moved")
    done = cli("export", run.path, "--json").json
    assert done["agreed"] == done["checked"] == 53 and "drawn" in done["checked_on"]
    content = Path(done["path"]).read_bytes()
    assert b"private" not in content and b"site-packages" not in content
    assert cli("eval", run.path).refused("no longer at") and cli("report", run.path).status == 0
    assert cli("export", run.path, "--int8").status == 0
    refusal = cli("export", run.path, "--format", "fastai")
    assert refusal.refused("Put it back") and "new path" not in refusal.err


def test_int8_and_fastai_formats(shapes, cli):
    run = cardfast.train(shapes, "cnn", epochs=8, bs=8, report=False)
    small = cli("export", run.path, "--int8", "--json").json
    assert Path(small["path"]).stat().st_size < 0.3 * (run.path / "weights.safetensors").stat().st_size
    assert small["accuracy"] >= small["reference_accuracy"] - 0.05
    pickled = cli("export", run.path, "--format", "fastai", "--json").json["path"]
    code = "import sys, fastai.learner; print(fastai.learner.load_learner(sys.argv[1]).predict(sys.argv[2])[0])"
    done = subprocess.run(
        [sys.executable, "-c", code, pickled, shapes / "test/ring/0.png"], capture_output=True, text=True
    )
    assert done.stdout.split()[-1] == "ring", done.stderr


def test_predicting_imports_no_torch(onnx_file, shapes):
    command = [sys.executable, "-X", "importtime", "-m", "cardfast", "predict", onnx_file, shapes / "test/bar/0.png"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "bar" in done.stdout.split() and " torch" not in done.stderr and " fastai" not in done.stderr


def test_every_kind_of_input(onnx_file, shapes):
    predictor, file = cardfast.Predictor(onnx_file), shapes / "test/ring/0.png"
    answers = predictor.predict(
        [file, file.read_bytes(), Image.open(file).convert("RGBA"), np.asarray(Image.open(file))]
    )
    assert {(answer.label, round(answer.confidence, 5)) for answer in answers} == {
        ("ring", round(answers[0].confidence, 5))
    }
    by_folder, by_archive = (predictor.predict(own) for own in (shapes, shutil.make_archive("all", "gztar", shapes)))
    assert len(by_folder) == 75 and [a.top for a in by_folder] == [a.top for a in by_archive]
    with pytest.raises(CardfastError, match="missing.png"):
        predictor.predict("missing.png")


def test_rows_errors_and_spreadsheets(onnx_file, cli):
    picture(1).save("=cmd.png")
    Path("broken.jpg").write_text("<html>")
    done = cli(
        "predict", onnx_file, "broken.jpg", "=cmd.png", "--json", "--top", 2, "--csv", "a.csv", "--plot", "a.png"
    )
    bad, good = map(json.loads, done.out.splitlines())
    assert done.status == 0 and set(bad) == {"path", "error"} and good["label"] == "disc" and len(good["top"]) == 2
    with open("a.csv", encoding="utf-8-sig") as file:
        assert [(row["path"], row["label"]) for row in csv.DictReader(file)] == [
            ("broken.jpg", ""),
            ("'=cmd.png", "disc"),
        ]
    assert Image.open("a.png").width > 400
    assert cli("predict", onnx_file, "=cmd.png", "--plot", "=cmd.png").refused("overwrite")


def test_not_sure():
    run = cardfast.train("digits", "cnn", epochs=4, report=False)
    predictor, rng = cardfast.Predictor(cardfast.export(run).path), np.random.default_rng(0)
    strange = [
        *rng.integers(0, 255, (40, 8, 8), np.uint8),
        *(np.full((8, 8), level, np.uint8) for level in (0, 128, 255)),
    ]
    assert np.mean([answer.sure for answer in predictor.predict(strange)]) < 0.2
    assert np.mean([answer.sure for answer in predictor.predict(read("digits").subset("test").pixels())]) > 0.9


@pytest.mark.parametrize(("metadata", "cause"), [({}, "not a cardfast model"), ({"cardfast_format": "99"}, "newer")])
def test_other_files_are_refused(onnx_file, shapes, cli, metadata, cause):
    model = onnx.load(onnx_file)
    assert json.loads({entry.key: entry.value for entry in model.metadata_props}["classes"]) == list(CLASSES)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, "other.onnx")
    assert cli("predict", "other.onnx", shapes).refused(cause)


def test_an_export_names_no_label_file(tmp_path):
    data = make_folder(tmp_path / "data")
    rows = [f"{file.relative_to(data)},{file.parent.name}" for file in data.glob("*/*.png")]
    (tmp_path / "secret.csv").write_text("\n".join(["file,label", *rows]))
    run = cardfast.train(data, "mlp", epochs=1, label_file=tmp_path / "secret.csv", report=False)
    assert b"secret" not in Path(cardfast.export(run).path).read_bytes()


def test_your_own_module_takes_any_batch(shapes):
    class CountsItsBatch(torch.nn.Linear):
        def forward(self, images):
            return super().forward(images.reshape(images.shape[0], -1))

    model = CountsItsBatch(3 * 8 * 8, 3)
    run = cardfast.train(shapes, torch.nn.Sequential(model), size=8, epochs=1, report=False)
    assert cardfast.export(run, model=torch.nn.Sequential(model)).agreed == 30
