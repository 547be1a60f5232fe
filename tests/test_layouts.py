import os
import shutil
import tarfile
import unicodedata
import zipfile

import numpy as np
import pytest
from hypothesis import given, strategies as st
from torchvision.datasets import ImageFolder

from cardfast import CardfastError
from cardfast.data.sources import archives, tree
from cardfast.data.sources.class_folders import from_folders
from cardfast.data.split import hold_out
from pictures import CLASSES, contents, encoded, make_folder, picture, put, read, reasons, table_of


@pytest.fixture
def copy(shapes, tmp_path):
    return shutil.copytree(shapes, tmp_path / "copy")


@pytest.mark.parametrize(
    "names", [("Training", "VAL", "Testing"), ("TRAIN", "validation", "test"), ("seg_train", "seg_val", "seg_test")]
)
def test_other_names_for_splits(shapes, copy, names):
    for old, new in zip(("train", "valid", "test"), names):
        (copy / old).rename(copy / new)
    assert contents(read(copy)) == contents(read(shapes))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_archives(shapes, tmp_path, kind, wrapped):
    where = (shapes.parent, shapes.name) if wrapped else (shapes,)
    assert contents(read(shutil.make_archive(tmp_path / "data", kind, *where))) == contents(read(shapes))
    assert contents(read(tmp_path)) == contents(read(shapes))


def test_a_tree_nested_in_itself_is_read_once(shapes, copy):
    shutil.copytree(shapes, copy / "again")
    assert contents(read(copy.parent)) == contents(read(shapes))


def test_litter_is_ignored(shapes, copy):
    put(copy, "train/.ipynb_checkpoints/1.png", "__MACOSX/train/bar/1.png", "train/bar/._1.png", "train/bar/Thumbs.db")
    images = read(copy)
    assert contents(images) == contents(read(shapes)) and not images.skipped


def test_subfolders_and_links(shapes, copy, tmp_path):
    (copy / "train/bar/indoor").mkdir()
    (copy / "train/bar/0.png").rename(copy / "train/bar/indoor/0.png")
    (copy / "train/disc").rename(tmp_path / "elsewhere")
    (copy / "train/disc").symlink_to(tmp_path / "elsewhere")
    (copy / "train/ring/loop").symlink_to(copy)
    (copy / "train/ring/gone.png").symlink_to(tmp_path / "nothing")
    images = read(copy)
    assert contents(images) == contents(read(shapes))
    assert set(reasons(images)) == {"train/ring/loop", "train/ring/gone.png"}


def test_strays_and_empty_classes_are_named(shapes, copy):
    put(copy, "cover.png", "train/loose.png", "extras/1.png")
    (copy / "train/empty").mkdir()
    (copy / "train/bar/notes.txt").write_text("hello")
    images = read(copy)
    assert contents(images) == contents(read(shapes))
    assert set(reasons(images)) == {"cover.png", "train/loose.png", "train/empty", "train/bar/notes.txt", "extras"}


def test_classes_are_matched_by_name(copy):
    shutil.rmtree(copy / "valid/bar")
    (copy / "valid/disc").rename(copy / "valid/ Disc")
    put(copy, "test/star/1.png")
    images = read(copy)
    assert images.classes == list(CLASSES) and set(images.subset("valid").label) == {1, 2}
    assert "'star' has no training images" in reasons(images)["test/star/1.png"]


def test_unicode_forms_are_one_class(tmp_path):
    composed, decomposed = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
    put(tmp_path, f"train/{decomposed}/1.png", f"valid/{composed}/2.png", "train/猫/3.png")
    images = read(tmp_path)
    assert images.classes == [composed, "猫"] and images.counts == {"train": 2, "valid": 1}


def test_letters_that_differ_by_case_stay_apart(tmp_path):
    assert read(make_folder(tmp_path, classes=("A", "a"))).classes == ["A", "a"]


def test_indices_agree_with_image_folder(tmp_path):
    make_folder(tmp_path, classes=("1", "2", "10", "B", "a"))
    assert read(tmp_path).classes == ImageFolder(tmp_path).classes


@pytest.mark.parametrize("classes", [["bus", "test tube", "train"], ["invalid", "valid"]])
def test_a_class_may_be_named_like_a_split(tmp_path, classes):
    assert read(make_folder(tmp_path, classes=classes)).classes == classes


@pytest.mark.parametrize("pattern", ["{split}/{label}/{n}.png", "{label}/{split}/{n}.png"])
def test_test_images_are_never_trained_or_validated_on(tmp_path, pattern):
    put(tmp_path, *(pattern.format(split=s, label=c, n=n) for s in ("train", "test") for c in "ab" for n in range(5)))
    images = read(tmp_path)
    assert images.counts == {"train": 8, "valid": 2, "test": 10}
    assert all(("test" in path) == (split == "test") for path, split in zip(images.path, images.split))
    asked = read(tmp_path, validate_on_test=True)
    assert asked.counts["train"] == 10 and list(asked.subset("valid").path) == list(asked.subset("test").path)


def test_unlabelled_test_images_are_no_class(tmp_path):
    images = read(put(make_folder(tmp_path), "test/1.png"))
    assert images.classes == list(CLASSES) and "test" not in images.counts and "test/1.png" in reasons(images)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "no images"),
        (["1.png", "2.png"], "no labels"),
        (["a/1.png", "a/2.png"], "one class"),
        (["test/a/1.png", "test/b/1.png"], "no labelled train"),
        (["a/1.png", "b/1.png"], "too few"),
        (["train/a/1.png", "train/b/1.png", "new/1.png"], "split or a class"),
    ],
)
def test_refusals(tmp_path, cli, names, cause):
    assert cli("train", put(tmp_path, *names)).refused(cause)


def test_the_split_ignores_names_and_follows_the_seed(tmp_path):
    first = put(make_folder(tmp_path / "first"), "rare/only.png")
    second = shutil.copytree(first, tmp_path / "second")
    for file in list(second.rglob("*.png")):
        file.rename(file.with_stem(f"x{hash(file.stem)}"))
    images = read(first)
    assert np.bincount(images.subset("valid").label).tolist() == [2, 2, 0, 2]
    assert contents(images) == contents(read(second)) != contents(read(first, seed=1))


def test_the_split_is_the_same_everywhere():
    held = hold_out(table_of(np.zeros(20, int), np.arange(20)), np.arange(20), 0.2, seed=0)
    assert np.flatnonzero(held).tolist() == [3, 10, 11, 18]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30)), min_size=1, max_size=60), st.integers(0, 9))
def test_a_split_keeps_copies_together_and_every_class_in_train(rows, seed):
    labels, looks = np.array(rows).T
    held = hold_out(table_of(labels, looks), looks, 0.3, seed)
    assert not set(looks[held]) & set(looks[~held]) and set(labels[~held]) == set(labels)
    assert (hold_out(table_of(labels[::-1], looks[::-1]), looks[::-1], 0.3, seed) == held[::-1]).all()


@given(st.sets(st.lists(st.sampled_from(["a", "b", "train", "test", "val"]), max_size=4).map(tuple), min_size=1))
def test_every_image_is_labelled_or_named(folders):
    names = sorted("/".join([*parts, "1.png"]) for parts in folders)
    try:
        reading = from_folders("data", names, tree.Contents({n: tree.Stamp(i, 0) for i, n in enumerate(names)}))
    except CardfastError as error:
        assert "split or a class" in str(error) or "--label-depth" in str(error)
        return
    entries, skipped = reading.rows, reading.skipped
    for name in names:
        named = any(name == skip.path or name.startswith(skip.path + "/") for skip in skipped)
        assert [entry.path for entry in entries].count(name) + named == 1
    assert not any(entry.path.startswith("test/") and entry.split != "test" for entry in entries)


def test_an_archive_stays_inside_itself(tmp_path):
    folder, outside = make_folder(tmp_path / "data"), put(tmp_path, "private.png") / "private.png"
    with tarfile.open(tmp_path / "data.tar", "w") as tar:
        tar.add(folder, ".")
        tar.add(folder / "bar/0.png", "../escaped.png")
        link = tarfile.TarInfo("bar/link.png")
        link.type, link.linkname = tarfile.SYMTYPE, str(outside)
        tar.addfile(link)
    images = read(tmp_path / "data.tar")
    assert contents(images) == contents(read(folder)) and "link" in reasons(images)["bar/link.png"]
    assert not list(tmp_path.parent.rglob("escaped.png")) and not os.path.exists("../escaped.png")


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_past_the_limit_is_refused(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(archives, "MAX_FILE_BYTES", 10**5)
    (make_folder(tmp_path / "data", {"": 1}) / "bar/zeros.png").write_bytes(bytes(10**7))
    with pytest.raises(CardfastError, match="limits for an archive"):
        read(shutil.make_archive(tmp_path / "data", kind, tmp_path / "data"))


@pytest.mark.parametrize("name", ["data.zip", "data.tar.gz"])
def test_a_broken_archive_is_refused(tmp_path, cli, name):
    (tmp_path / name).write_text("<html>")
    assert cli("train", tmp_path / name).refused(name, "not a readable")


def test_a_zip_from_windows(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for number in range(6):
            archive.writestr(f"data\\{'ab'[number % 2]}\\{number}.png", encoded(picture(0, number)))
    assert read(tmp_path / "data.zip").classes == ["a", "b"]


@pytest.mark.parametrize(
    ("encoding", "classes"), [("cp1251", ["кит", "кот", "лев"]), ("cp932", ["ソファ", "猫", "表"])]
)
@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_names_in_an_old_encoding(tmp_path, cli, monkeypatch, encoding, classes, kind):
    folder, path = make_folder(tmp_path / "data", classes=classes), tmp_path / f"data.{kind}"
    if kind == "tar":
        with tarfile.open(path, "w", format=tarfile.GNU_FORMAT, encoding=encoding) as tar:
            tar.add(folder, "data")
    else:
        with monkeypatch.context() as patch:
            patch.setattr(zipfile.ZipInfo, "_encodeFilenameFlags", lambda self: (self.filename.encode(encoding), 0))
            shutil.make_archive(folder, "zip", folder)
    assert cli("train", path).refused("--name-encoding")
    assert contents(read(path, name_encoding=encoding)) == contents(read(folder))


def test_a_deflate64_zip_is_refused_by_name(shapes, tmp_path, cli):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("bar/1.png", b"")
        archive.filelist[0].compress_type = 9
    assert cli("train", tmp_path / "data.zip").refused("Deflate64", "Unpack it")
