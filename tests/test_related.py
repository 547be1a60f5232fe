"""Related images stay on one side of every split that cardfast makes, and count as one."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import cardfast
from cardfast.data.split import deal_folds, hold_out
from cardfast.results.metrics import chance_of_difference, wilson_interval
from cardfast.training.state import Progress
from pictures import make_folder, read, scene, table_of

QUICK = {"model": "mlp", "epochs": 2, "report": False}


def frames(number):
    return [scene(number, 120).resize((96, 96), 2, (step / 2, 4, step / 2 + 100, 104)) for step in range(24)]


def turned(number):
    return [scene(number).resize((96, 70)).transpose(way) for way in Image.Transpose]


def tilted(number):
    photo = scene(number).resize((130, 96))
    return [photo, photo.rotate(20, 2), ImageOps.mirror(photo).rotate(-12, 2)]


def unrelated(number):
    return [scene(100 * number + index) for index in range(4)]


def write(root, copies, template="{label}/{number}-{index}.jpg", photos=20):
    for number in range(photos):
        for index, copy in enumerate(copies(number)):
            path = root / template.format(label="ab"[number % 2], number=number, index=index)
            path.parent.mkdir(parents=True, exist_ok=True)
            copy.save(path, quality=90)
    return root


def sides(table, column):
    """For each photo, the values that its copies have in a column."""
    found = defaultdict(set)
    for path, value in zip(table.path, column):
        found[Path(path).stem.split("-")[0]].add(value)
    return list(found.values())


def is_whole_and_stratified(table):
    held = table.subset("valid").class_counts() / table.class_counts()
    return all(len(splits) == 1 for splits in sides(table, table.split)) and held.tolist() == [0.2, 0.2]


@pytest.mark.parametrize("copies", [frames, turned, tilted])
def test_twins_stay_together(tmp_path, copies):
    assert is_whole_and_stratified(read(write(tmp_path, copies), model="mlp"))
    folded = read(tmp_path, model="mlp", folds=4)
    assert all(len(folds) == 1 for folds in sides(folded, folded.fold))


def test_subfolders_a_pattern_and_a_column_make_groups(tmp_path):
    assert is_whole_and_stratified(read(write(tmp_path / "deep", unrelated, "{label}/p{number}/{number}-{index}.jpg")))
    flat = write(tmp_path / "flat", unrelated)
    assert not is_whole_and_stratified(read(flat))
    assert is_whole_and_stratified(read(flat, group_pattern=r"(\d+)-"))
    rows = [f"{path.relative_to(flat)},{path.parent.name},{path.stem.split('-')[0]}" for path in flat.rglob("*.jpg")]
    for heading, settings in (("patient_id", {}), ("farm", {"group_column": "farm"})):
        (flat / "labels.csv").write_text("\n".join([f"file,label,{heading}", *rows]))
        assert is_whole_and_stratified(read(flat / "labels.csv", **settings))


def test_patients_that_hold_the_classes(tmp_path):
    for label in "ab":
        write(
            tmp_path,
            lambda number, label=label: unrelated(number + ord(label) * 20),
            f"{{number}}/{label}/{{number}}-{{index}}.jpg",
        )
    assert is_whole_and_stratified(read(tmp_path, label_depth=2))


def test_random_labels_score_chance(tmp_path):
    run = cardfast.train(write(tmp_path, turned, photos=60), **QUICK | {"epochs": 20}, folds=3, augment="none")
    result = cardfast.evaluate(run)
    assert result.interval[0] < 0.5 < result.interval[1] and result.independent
    assert result.interval == pytest.approx(wilson_interval(60 * result.accuracy, 60))


def test_one_video_for_each_class_is_said(tmp_path, cli):
    done = cli("train", write(tmp_path, frames, photos=2), "--model", "mlp", "--epochs", 1)
    assert "only 2 group(s)" in done.err and "all on images that the model has seen" in done.out


def test_a_group_on_both_sides_of_a_users_split_is_a_leak(tmp_path):
    rows = []
    for path in sorted(write(tmp_path, unrelated).rglob("*.jpg")):
        number, index = map(int, path.stem.split("-"))
        split = "test" if number < 2 or (number < 8 and index == 0) else "valid" if number > 17 else "train"
        rows.append(f"{path.relative_to(tmp_path)},{path.parent.name},{number},{split}")
    (tmp_path / "labels.csv").write_text("\n".join(["file,label,patient,split", *rows]))
    result = cardfast.evaluate(cardfast.train(tmp_path / "labels.csv", **QUICK))
    assert result.as_json()["seen"] == 6
    assert result.total == 14 and "/8 in 2 groups" in result.verdict() and "without 6 leaked" in result.verdict()


def test_the_split_stays_put():
    rng = np.random.default_rng(0)
    labels, families = np.repeat(rng.integers(0, 4, 330), 3), np.repeat(np.arange(330), 3)

    def held(labels):
        return hold_out(table_of(labels, np.arange(len(labels))), families[: len(labels)], 0.2, seed=0)

    before, corrected = held(labels[:900]), np.where(families < 5, 0, labels)[:900]
    assert (held(corrected) != before).mean() < 0.02 and (held(labels)[:900] != before).mean() < 0.04


def test_folds_are_stratified():
    labels = np.repeat([0, 1, 2], [100, 50, 10])
    folds = deal_folds(table_of(labels, np.arange(160)), np.arange(160) // 2, 5, seed=0)
    assert [np.bincount(labels[folds == fold]).tolist() for fold in range(5)] == [[20, 10, 2]] * 5


def test_two_runs_are_compared_by_groups():
    first, second = np.ones(40, bool), np.zeros(40, bool)
    assert chance_of_difference(first, second) < 1e-9
    assert chance_of_difference(first, second, np.arange(40) // 20) == 0.5


@pytest.mark.parametrize("loop", ["plain", "fastai"])
def test_folds_answer_for_every_image(tmp_path, cli, loop):
    run = cardfast.train(make_folder(tmp_path), **QUICK, folds=3, loop=loop)
    result = cardfast.evaluate(run.path)
    assert result.split == "folds" and sorted(result.paths) == sorted(run.table.path) and len(result.paths) == 30
    assert [run.classes[label] for label in result.labels] == [path.split("/")[0] for path in result.paths]
    assert len(run.fold_accuracies) == 3 and "standard deviation" in str(result)
    assert not list(run.path.glob("fold-*"))


def test_refit_trains_on_all_but_test_and_keeps_the_calibration(shapes):
    plain, refitted = (cardfast.train(shapes, **QUICK, refit=refit) for refit in (False, True))
    assert refitted.counts["train"] == 60 and plain.weights_sha256 != refitted.weights_sha256
    assert not set(refitted.table.subset("train").path) & set(refitted.table.subset("test").path)
    assert refitted.results()["temperature"] == plain.results()["temperature"]
    assert cardfast.evaluate(refitted).independent and not cardfast.evaluate(refitted, "valid").independent


@pytest.mark.parametrize(("refit", "steps"), [(False, 3), (True, 3), (True, 7)])
def test_folds_resume(tmp_path, monkeypatch, refit, steps):
    data, settings = make_folder(tmp_path / "data"), QUICK | {"folds": 3, "refit": refit, "bs": 64}
    whole, left = cardfast.train(data, **settings), iter(range(steps))

    def stop(*_):
        if next(left, None) is None:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Progress, "after_step", stop)
        cardfast.train(data, **settings, out="stopped")
    resumed = cardfast.resume("stopped")
    assert (resumed.weights_sha256, resumed.results_sha256) == (whole.weights_sha256, whole.results_sha256)


def test_folds_find_wrong_labels_for_a_model_from_scratch(tmp_path):
    data = make_folder(tmp_path, {"": 30})
    (data / "disc/0.png").rename(data / "bar/wrong.png")
    run = cardfast.train(data, "cnn", channels=(8, 16), epochs=12, bs=8, folds=3, report=False)
    assert cardfast.audit(data, run).suspects[0].path == "bar/wrong.png"


def test_runs_are_ranked_only_on_the_same_images(shapes, tmp_path, cli):
    cardfast.train(shapes, **QUICK, lr=1e-9, size=8, grey=True, out="runs/a")
    cardfast.train(shapes, **QUICK | {"epochs": 15}, bs=8, out="runs/b")
    cardfast.train(make_folder(tmp_path), **QUICK, out="runs/c")
    listed = [(Path(run["run"]).name, run["scored_on"], run["rank"]) for run in cli("runs", "--json").json]
    assert listed == [("b", 1, 1), ("a", 1, 2), ("c", 2, 1)]
    assert cli("runs", tmp_path).refused("no runs")
