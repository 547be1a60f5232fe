"""A table's labels reach their own images, its test images stay out of training, and nothing else is touched."""

import os
import shutil

import pytest

import cardfast
from cardfast import CardfastError
from cardfast.data.sources import finder
from cardfast.data.sources.scan import scan
from pictures import CLASSES, contents, make_folder, put, read, reasons


def write(table, rows, header="file,label"):
    table.parent.mkdir(parents=True, exist_ok=True)
    table.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return table


def listed(table):
    """Each file's label and split."""
    found = scan(table)
    return {path: (found.classes[label], split) for path, label, split in zip(found.path, found.label, found.split)}


@pytest.mark.parametrize("above", ["data", "test/data", "train/test_set/data"])
@pytest.mark.parametrize("spell", [lambda file, _: file, os.path.relpath], ids=["absolute", "relative"])
@pytest.mark.parametrize("prefix", ["", "seg_"])
def test_split_folders_are_obeyed_from_anywhere(shapes, tmp_path, above, spell, prefix):
    for split in ("train", "valid", "test"):
        shutil.copytree(shapes / split, tmp_path / above / f"{prefix}{split}")
    rows = [(spell(file, tmp_path / "tables"), file.parent.name) for file in tmp_path.rglob("*.png")]
    assert contents(read(write(tmp_path / "tables/labels.csv", rows))) == contents(read(shapes))


def test_a_stray_file_does_not_make_a_split_of_the_folder_above_the_rest(shapes, tmp_path):
    shutil.copytree(shapes, tmp_path / "test/data")
    rows = [(file, file.parent.name) for file in put(tmp_path, "more/bar/1.png").rglob("*.png")]
    assert read(write(tmp_path / "tables/labels.csv", rows)).counts == {"train": 46, "valid": 15, "test": 15}


def test_a_test_folder_above_all_the_data_means_nothing(tmp_path):
    rows = [(file.relative_to(tmp_path), file.parent.name) for file in make_folder(tmp_path / "test").rglob("*.png")]
    assert read(write(tmp_path / "labels.csv", rows)).counts == {"train": 24, "valid": 6}
    assert list(scan(write(tmp_path / "test.csv", rows)).counts) == ["test"]


def test_classes_named_like_splits(tmp_path):
    make_folder(tmp_path, {"train": 3, "test": 2}, ("test", "train"))
    found = listed(write(tmp_path / "labels.csv", [(file, file.parent.name) for file in tmp_path.rglob("*.png")]))
    assert len(found) == 10 and all(name.startswith(f"{split}/{label}/") for name, (label, split) in found.items())


@pytest.fixture
def numbered(tmp_path):
    """Both splits count their files from 0, as Kaggle's do."""
    return put(tmp_path, *(f"train/{n}.png" for n in range(12)), *(f"test/{n}.png" for n in range(6) if n != 3))


@pytest.mark.parametrize(
    ("name", "split"), [("test.csv", "test"), ("test_labels.csv", "test"), ("trainLabels.csv", "train")]
)
def test_a_table_that_is_named_after_a_split_means_that_folder(numbered, name, split):
    found = listed(write(numbered / name, [(n, "ab"[n % 2]) for n in range(6)], "id,label"))
    assert found == {f"{split}/{n}.png": ("ab"[n % 2], split) for n in range(6) if (split, n) != ("test", 3)}


def test_ids_that_fit_both_splits_are_refused(numbered):
    with pytest.raises(CardfastError, match="could be any of test/0.png, train/0.png"):
        scan(write(numbered / "labels.csv", [(n, "ab"[n % 2]) for n in range(6)], "id,label"))
    own_split = [(n, "ab"[n % 2], "test" if n < 3 else "train") for n in range(12)]
    with pytest.raises(CardfastError, match="Give each file's folder"):
        scan(write(numbered / "labels.csv", own_split, "id,label,split"))


@pytest.mark.parametrize("train_ids", [range(12), [0, 1, 2, 4]])
def test_a_missing_file_does_not_take_its_namesake(numbered, train_ids):
    rows = [(f"{n}.png", "cat", "train") for n in train_ids] + [(f"{n}.png", "dog", "test") for n in range(6)]
    table = write(numbered / "labels.csv", rows, "file,label,split")
    assert set(listed(table).values()) == {("cat", "train"), ("dog", "test")}
    assert all(name.startswith(split) for name, (_, split) in listed(table).items())
    assert "no such image" in dict(scan(table).skipped)["3.png"]


def test_a_missing_file_does_not_take_one_of_another_class(tmp_path):
    put(tmp_path, *(f"img/{label}/{n}.png" for label in "ab" for n in range(4) if (label, n) != ("b", 3)))
    found = listed(write(tmp_path / "labels.csv", [(f"{n}.png", label) for label in "ab" for n in range(4)]))
    assert len(found) == 7 and all(name.split("/")[1] == label for name, (label, _) in found.items())


def test_unique_names_may_be_relabelled_and_dealt_again(tmp_path):
    put(tmp_path, "train/a/1.png", "train/a/2.png", "train/b/3.png", "test/a/4.png", "test/b/5.png")
    rows = [(1, "a", "train"), (2, "b", "test"), (3, "b", "valid"), (4, "a", "train"), (5, "b", "test")]
    found = listed(write(tmp_path / "labels.csv", rows, "id,label,split"))
    assert sorted((int(name[-5]), *own) for name, own in found.items()) == rows


def test_work_grows_with_the_rows_not_their_square(monkeypatch):
    def work(classes):
        calls.clear()
        rows = [finder.Row(f"{n}.png", f"c{label}", "") for label in range(classes) for n in range(2)]
        names = [f"img/{row.label}/{row.path}" for row in rows]
        assert finder._find_loosely(rows, names, "labels.csv") == names
        return len(calls)

    calls, folded = [], finder.folded
    monkeypatch.setattr(finder, "folded", lambda name: calls.append(1) or folded(name))
    assert work(1000) <= 11 * work(100)


@pytest.mark.parametrize("data", ["elsewhere", "Downloads/data"])
def test_only_listed_files_are_touched(tmp_path, monkeypatch, data):
    put(tmp_path, "Downloads/passport.png", "Downloads/private/scan.png", "Downloads/gone.png")
    rows = [(file, file.parent.name) for file in make_folder(tmp_path / data).rglob("*.png")]
    table = write(tmp_path / "Downloads/labels.csv", [*rows, (tmp_path / data / "bar/gone.png", "bar")])
    walked, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: walked.append(str(folder)) or scandir(folder))
    images = read(table)
    assert sum(images.counts.values()) == 30 and list(reasons(images)) == [str(tmp_path / data / "bar/gone.png")]
    assert all(data in folder for folder in walked if "Downloads" in folder)


def test_corrected_labels_count(shapes, tmp_path, cli):
    data = shutil.copytree(shapes, tmp_path / "data")
    table = write(data / "labels.csv", [(file.relative_to(data), file.parent.name) for file in data.rglob("*.png")])
    runs = [cardfast.train(source, "mlp", epochs=1, report=False) for source in (table, data)]
    table.write_text(table.read_text().replace("test/bar/0.png,bar", "test/bar/0.png,ring"))
    by_table = cli("eval", runs[0].path, "--json")
    (data / "test/bar/0.png").rename(data / "test/ring/moved.png")
    for done in (by_table, cli("eval", runs[1].path, "--json")):
        assert {own["label"]: own["images"] for own in done.json["per_class"]} == dict(zip(CLASSES, (4, 5, 6)))
        assert "corrected" in done.err


def test_a_run_outlives_its_table(shapes, tmp_path):
    table = write(tmp_path / "labels.csv", [(file, file.parent.name) for file in shapes.rglob("*.png")])
    run = cardfast.train(table, "mlp", epochs=2, report=False)
    before = cardfast.evaluate(run).as_json()
    table.write_text("no longer a table")
    assert cardfast.evaluate(run).as_json() == before
