"""No output replaces a user's file or lands in a dataset."""

import os
import shutil
from pathlib import Path

import pytest

import cardfast
from cardfast import CardfastError
from cardfast.files import as_text
from pictures import contents, encoded, make_folder, picture, read

QUICK = ("--model", "mlp", "--epochs", 1, "--no-report")


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def tabled(shapes, tmp_path_factory):
    """A dataset with a table, and a run on that table."""
    data = shutil.copytree(shapes, tmp_path_factory.mktemp("tabled") / "data")
    rows = "".join(f"{file.relative_to(data)},{file.parent.name}\n" for file in data.rglob("*.png"))
    (data / "labels.csv").write_text("file,label\n" + rows)
    return data, cardfast.train(data / "labels.csv", "mlp", epochs=1, out=data.parent / "run", report=False)


COMMANDS = {
    "eval RUN --csv": ".csv",
    "predict RUN IMAGE --csv": ".csv",
    "predict RUN IMAGE --plot": ".png",
    "audit TABLE --plot": ".jpg",
    "compare TABLE --model mlp --epochs 1 --plot": ".pdf",
    "audit DATA --plot": ".svg",
    "report RUN -o": ".html",
    "export RUN -o": ".onnx",
    "export RUN --format fastai -o": ".pkl",
}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_replaces_only_its_own_output(tabled, cli, command):
    data, run = tabled
    names = {"RUN": run.path, "DATA": data, "TABLE": data / "labels.csv", "IMAGE": data / "test/bar/0.png"}
    words, suffix, before = [names.get(word, word) for word in command.split()], COMMANDS[command], snapshot(data)
    Path(f"mine{suffix}").write_bytes(content := encoded(picture()))
    Path("link").symlink_to(data / "train/bar")
    assert cli(*words, f"mine{suffix}").refused("not overwrite") and Path(f"mine{suffix}").read_bytes() == content
    for inside in (data / f"train/bar/new{suffix}", f"link/new{suffix}"):
        assert cli(*words, inside).refused("inside the dataset")
    for existing in (data / "labels.csv", data / "train/bar/0.png", run.path / "run.json"):
        assert cli(*words, existing).status == 2
    assert snapshot(data) == before
    assert [cli(*words, f"new{suffix}").status for _ in range(2)] == [0, 0]


def test_python_has_the_same_guard(tabled):
    data, run = tabled
    before = snapshot(data)
    for write in (
        lambda: cardfast.evaluate(run).write_csv(data / "labels.csv"),
        lambda: cardfast.evaluate(run).write_csv(data / "rows.csv"),
        lambda: cardfast.plot_history(run).save(data / "train/bar/0.png"),
        lambda: cardfast.report(run, out=data / "labels.csv"),
        lambda: cardfast.save_run(cardfast.load_run(run), data / "train/run"),
    ):
        with pytest.raises(CardfastError):
            write()
    assert snapshot(data) == before


def test_a_table_of_scores_that_became_the_data_is_kept(tabled, cli, tmp_path):
    copy = shutil.copytree(tabled[0], tmp_path / "data")
    cardfast.evaluate(tabled[1], "train").write_csv(copy / "rows.csv")
    run = cardfast.train(copy / "rows.csv", "mlp", epochs=1, report=False)
    assert cli("eval", run.path, "--csv", copy / "rows.csv").refused("overwrite one of the inputs")


def test_runs_stay_out_of_a_tables_dataset(tabled, cli, monkeypatch):
    data, _ = tabled
    before = snapshot(data)
    monkeypatch.chdir(data)
    assert cli("train", "labels.csv", "--out", "train/bar/run").refused("inside the dataset")
    assert cli("train", "labels.csv", *QUICK).status == 0
    cardfast.learner(cardfast.dataloaders("labels.csv"), "mlp").lr_find(num_it=20, show_plot=False)
    assert snapshot(data) == before


def test_a_run_that_was_moved_into_the_data_is_not_data(shapes, run, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    for place in ("train/bar/run", "runs/first"):
        cardfast.plot_history(run).save(shutil.copytree(run.path, data / place) / "curves.png")
    assert contents(read(data)) == contents(read(shapes)) and not read(data).skipped


def test_trimming_the_cache_spares_the_users_files(tmp_path, monkeypatch):
    (tmp_path / "archives").mkdir()
    (tmp_path / "archives/holiday.zip").write_bytes(bytes(1000))
    monkeypatch.setenv("CARDFAST_CACHE", str(tmp_path))
    monkeypatch.setenv("CARDFAST_CACHE_GB", "0")
    read(shutil.make_archive("data", "tar", make_folder(Path("data"))))
    assert (tmp_path / "archives/holiday.zip").exists()


@pytest.mark.parametrize("stage", ["cardfast.runs.manifest.Run.write", "cardfast.training.state.Progress.after_step"])
def test_a_failed_start_leaves_the_folder_free(shapes, cli, monkeypatch, stage):
    def fail(*_):
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 8589934592 bytes")

    with monkeypatch.context() as patch:
        patch.setattr(stage, fail)
        assert cli("train", shapes, *QUICK, "--out", "run").refused("Out of memory", "--bs")
    assert cli("train", shapes, *QUICK, "--out", "run").status == 0


def test_a_kill_before_the_run_exists_leaves_the_folder_free(shapes, cli, monkeypatch):
    def kill(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("cardfast.runs.manifest.Run.write", kill)
        assert cli("train", shapes, *QUICK, "--out", "run").status == 130
    assert Path("run/split.json").exists() and cli("train", shapes, *QUICK, "--out", "run").status == 0
    os.mkdir("mine")
    Path("mine/recipe.toml").write_text("epochs = 1")
    assert cli("train", shapes, *QUICK, "--out", "mine").refused("never overwrites")


@pytest.mark.parametrize(
    "name", ["TRUE", "false", "MAR1", "Sept 2", "Jan-5", "5-may", "1 PM", "$5", "(3)", ".5", "1e5", "#N/A"]
)
def test_names_that_a_spreadsheet_would_change(name):
    assert as_text(name) == f"'{name}"


@pytest.mark.parametrize("name", ["may", "march hare", "a1", "7", "7.jpg", "class 5", "", "truest"])
def test_names_that_a_spreadsheet_leaves(name):
    assert as_text(name) == name
