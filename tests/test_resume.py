import errno
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from fastai.learner import load_learner
from PIL import Image

import cardfast
from cardfast.fastai_loop.learner import Learner
from cardfast.runs import checkpoint
from cardfast.runs.manifest import RUN_FORMAT, open_run
from cardfast.runs.recorded import recorded_images
from cardfast.training import device
from cardfast.training.start import initial_state
from cardfast.training.state import Progress
from pictures import put

RECIPE = {"channels": (4, 8), "bs": 8, "dropout": 0.2, "freeze_epochs": 2, "epochs": 3, "accumulate": 2, "patience": 1}
STORED = Path(__file__).parent / "stored"


@pytest.fixture
def interrupt(monkeypatch):
    """Train, saving after every step, until Ctrl-C comes at call number `at` of the observers."""

    def train(data, at, **options):
        calls = []

        def count(*_):
            calls.append(1)
            if len(calls) == at:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)
            patch.setattr(Progress, "after_step", count)
            patch.setattr(Progress, "after_epoch", count)
            cardfast.train(data, "cnn", out="broken", report=False, **RECIPE | options)

    return train


@pytest.mark.parametrize("loop", ["fastai", "plain"])
@pytest.mark.parametrize("at", [1, 3, 4, 7, 8, 9, 14, 20])  # three steps and the end make an epoch
def test_resuming_from_any_step(shapes, interrupt, loop, at):
    whole = cardfast.train(shapes, "cnn", loop=loop, report=False, **RECIPE)
    interrupt(shapes, at, loop=loop)
    resumed = cardfast.resume("broken", report=False)
    assert resumed.weights_sha256 == whole.weights_sha256
    assert [epoch.train_loss for epoch in resumed.history] == [epoch.train_loss for epoch in whole.history]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_real_kill(shapes, cli, how):
    options = [shapes, "--model", "mlp", "--hidden", 8, "--bs", 4, "--epochs", 40, "--loop", "plain", "--no-report"]
    command = [sys.executable, "-m", "cardfast", "train", *map(str, options), "--out", "killed"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not Path("killed/checkpoint.safetensors").exists():
            time.sleep(0.005)
        process.send_signal(signal.SIGSTOP)
        assert cli("resume", "killed").refused("another process")
        process.send_signal(how)
        process.send_signal(signal.SIGCONT)
        assert "Traceback" not in process.stderr.read()
    assert not open_run("killed", finished=False).weights_sha256
    resumed = cli("resume", "killed", "--no-report", "--json").json
    assert resumed["weights_sha256"] == cli("train", *options, "--json").json["weights_sha256"]


def test_changed_data_is_refused(shapes, tmp_path, interrupt, cli):
    data = shutil.copytree(shapes, tmp_path / "data")
    interrupt(data, 5)
    put(data, "train/bar/new.png", "train/disc/0.png")
    (data / "valid/ring/1.png").unlink()
    assert cli("resume", "broken").refused("added (train/bar/new.png", "edited (train/disc/0", "removed (valid/ring/1")


def test_an_image_that_was_only_saved_again_is_the_same_image(shapes, tmp_path, interrupt):
    data = shutil.copytree(shapes, tmp_path / "data")
    interrupt(data, 5)
    for path in data.rglob("0.png"):
        Image.open(path).save(path, compress_level=0)
    whole = cardfast.train(shapes, "cnn", report=False, **RECIPE)
    assert cardfast.resume("broken", report=False).weights_sha256 == whole.weights_sha256
    assert cardfast.evaluate("broken").total == 15


def test_a_full_disk_keeps_the_last_checkpoint(shapes, interrupt, cli, monkeypatch):
    def full(path, content):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    interrupt(shapes, 5)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        assert cli("resume", "broken").refused("No space left")
    assert not list(Path("broken").glob(".*.part"))
    whole = cardfast.train(shapes, "cnn", report=False, **RECIPE)
    assert cardfast.resume("broken", report=False).weights_sha256 == whole.weights_sha256


def test_damaged_and_newer_runs_are_refused(run, cli):
    copy = Path(shutil.copytree(run.path, "copy"))
    (copy / "weights.safetensors").write_bytes((copy / "weights.safetensors").read_bytes()[:-1] + b"?")
    assert cli("eval", copy).refused("weights.safetensors", "damaged")
    (copy / "run.json").write_text(json.dumps({"format": 99}))
    assert cli("eval", copy).refused("newer cardfast")


@pytest.mark.parametrize("version", range(1, RUN_FORMAT + 1))
def test_each_stored_format_opens_whole(cli, version):
    """These files were written by the release that introduced their format. They are never made again."""
    folder = Path(shutil.copytree(STORED / str(version), "stored"))
    expected = json.loads((folder / "expected.json").read_text())
    for subject in (folder / "run", folder / "model.onnx", cardfast.export(folder / "run", "again.onnx").path):
        answer = cardfast.predict(subject, folder / "digit.png", top=10)
        assert dict(answer.top) == pytest.approx(expected["top"], abs=1e-4) and answer.sure
    assert cardfast.evaluate(folder / "run").correct == expected["correct"]
    assert cli("report", folder / "run").status == 0

    before = open_run(folder / "unfinished", finished=False)
    state = initial_state(before.recipe, recorded_images(before))
    checkpoint.load_checkpoint(state, before.path / "checkpoint.safetensors")
    head = state.optimizer.state[state.model.head.weight]
    assert head["step_count"] > 0 and head["exp_avg_sq"].any() and head["momentum_buffer"].any()
    assert len(cardfast.resume(before, report=False).history) == 4


@pytest.mark.parametrize("version", range(1, RUN_FORMAT + 1))
def test_each_stored_fastai_export_opens(version):
    expected = json.loads((STORED / str(version) / "expected_fastai.json").read_text())
    learn = load_learner(STORED / str(version) / "model.pkl")
    label, _, probabilities = learn.predict(STORED / "1/digit.png")
    assert label == "0" and probabilities.tolist() == pytest.approx(expected["probabilities"], abs=1e-4)
    assert type(learn) is Learner and len(learn.job.history) == 2


def zero_the_middle(path):
    content = bytearray(path.read_bytes())
    content[len(content) * 3 // 4 : len(content) * 3 // 4 + 64] = bytes(64)
    path.write_bytes(content)


def test_damage_inside_a_file_is_refused(shapes, run, onnx_file, interrupt, cli):
    interrupt(shapes, 5)
    zero_the_middle(Path("broken/checkpoint.safetensors"))
    assert cli("resume", "broken").refused("checkpoint.safetensors", "damaged")
    zero_the_middle(Path(shutil.copytree(run.path, "copy"), "results.safetensors"))
    assert cli("eval", "copy").refused("results.safetensors", "damaged")
    weights = cardfast.load_model(run).head.weight.detach().numpy().tobytes()
    Path("model.onnx").write_bytes(Path(onnx_file).read_bytes().replace(weights, bytes(len(weights))))
    assert cli("predict", "model.onnx", shapes).refused("damaged")


def test_a_run_from_a_processor_with_bfloat16_follows_this_one(shapes, interrupt, cli, monkeypatch):
    monkeypatch.setattr(device, "has_bfloat16", lambda _: True)
    interrupt(shapes, 2)
    shutil.copy("broken/recipe.toml", "theirs.toml")
    monkeypatch.setattr(device, "has_bfloat16", lambda _: False)
    for command in (["resume", "broken"], ["train", shapes, "--recipe", "theirs.toml"]):
        done = cli(*command, "--no-report", "--json")
        assert done.json["recipe"]["precision"] == "float32" and "has no bfloat16" in done.err
