"""Datasets are read as they are published, or refused with the option that reads them."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cardfast
from cardfast import CardfastError
from cardfast.data.sources.scan import scan
from pictures import make_folder, put, read, reasons

TWO = ("bar", "ring")
QUICK = {"model": "mlp", "epochs": 1, "report": False}


def labelled(root, template, count=10):
    """The label of each file that it writes. The template has `{label}`, `{number}` and `{serial}`."""
    labels = {}
    for kind, label in enumerate(TWO):
        for number in range(count):
            name = template.format(label=label, number=number, serial=kind * count + number)
            put(root, name, kind=kind)
            labels[name] = label
    return labels


def labels_of(table):
    return {path: table.classes[label] for path, label in zip(table.path, table.label)}


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")


def test_shards_take_the_tables_classes(tmp_path):
    labels = labelled(tmp_path, "part_{number}/{serial}.png")
    write(tmp_path / "labels.csv", ["file,label", *map(",".join, labels.items())])
    write(tmp_path / "cameras.csv", ["make,model", "a,b"])
    table = scan(tmp_path)
    assert labels_of(table) == labels and "Not used: cameras.csv" in table.reading


@pytest.mark.parametrize("suffix", ["", ".png"])
def test_a_listed_test_image_is_never_trained_on(tmp_path, suffix):
    names = [name[len("images/") : -4] for name in labelled(tmp_path, "images/{label}/{serial}.png", 13)]
    write(tmp_path / "meta/test.txt", [name + suffix for name in names[:3] + names[-3:]])
    write(tmp_path / "meta/train.txt", [name + suffix for name in names[3:-3]])
    table = read(tmp_path)
    assert table.counts == {"train": 16, "valid": 4, "test": 6}
    assert set(table.subset("test").path) == {f"images/{name}.png" for name in names[:3] + names[-3:]}


def test_splits_in_json(tmp_path):
    names = list(labelled(tmp_path, "{label}/{serial}.png"))
    (tmp_path / "train_test_split.json").write_text(json.dumps({"train": names[2:-2], "test": names[:2] + names[-2:]}))
    assert set(scan(tmp_path).subset("test").path) == {*names[:2], *names[-2:]}


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_a_table_in_each_split(tmp_path, kind):
    for split, count in (("train", 10), ("test", 3)):
        labels = labelled(tmp_path / split, split + "{serial}.png", count).items()
        as_json = [json.dumps({"file_name": name, "label": label}) for name, label in labels]
        as_csv = ["file_name,label", *map(",".join, labels)]
        write(tmp_path / split / f"metadata.{kind}", as_csv if kind == "csv" else as_json)
    table = read(tmp_path)
    assert table.counts == {"train": 16, "valid": 4, "test": 6} and table.classes == list(TWO)


def test_a_wrapper_in_each_split(tmp_path):
    labels = labelled(tmp_path, "Final_Training/Images/{label}/{serial}.png")
    put(tmp_path, "Final_Test/Images/0.png", "Final_Test/Images/1.png")
    table = scan(tmp_path)
    assert labels_of(table) == labels and set(reasons(table)) == {f"Final_Test/Images/{n}.png" for n in (0, 1)}


def test_folders_to_train_and_a_table_to_validate(tmp_path):
    labels = labelled(tmp_path, "train/{label}/images/{serial}.png")
    valid = labelled(tmp_path / "val/images", "val_{serial}.png", 3)
    write(tmp_path / "val/val_annotations.txt", [f"{name}\t{label}\t0\t0\t9\t9" for name, label in valid.items()])
    table = read(tmp_path)
    assert labels_of(table) == labels | {f"val/images/{name}": label for name, label in valid.items()}
    assert table.counts == {"train": 20, "valid": 6}


def test_each_offered_command_reads_the_data(tmp_path, cli):
    labels = labelled(tmp_path / "data", "images/{serial}.png")
    rows = [f"{name}   {label}  {'xyz'[number % 3]}" for number, (name, label) in enumerate(labels.items())]
    write(tmp_path / "data/labels.csv", rows)
    refusal = cli("train", tmp_path / "data")
    assert refusal.refused("2 ways")
    commands = [part.split(": cardfast ")[1] for part in refusal.err.splitlines()[-1].split(" ; ")]
    done = [cli(*shlex.split(command), "--model", "mlp", "--epochs", 1, "--json") for command in commands]
    assert [result.json["classes"] for result in done] == [list(TWO), list("xyz")]


def test_a_table_from_elsewhere(tmp_path):
    labels = labelled(tmp_path / "photos", "{serial}.png")
    write(tmp_path / "notes/labels.csv", ["file,label", *map(",".join, labels.items())])
    assert labels_of(scan(tmp_path / "photos", {"label_file": str(tmp_path / "notes/labels.csv")})) == labels


def test_label_studio_and_a_column_for_each_class(tmp_path):
    labels = labelled(tmp_path, "images/{serial}.png")
    tasks = [
        {"data": {"image": f"/data/upload/1/{Path(name).name}"}, "annotations": [{"result": [{"value": value}]}]}
        for name, value in ((name, {"choices": [label]}) for name, label in labels.items())
    ]
    (tmp_path / "export.json").write_text(json.dumps(tasks))
    assert labels_of(scan(tmp_path)) == labels
    (tmp_path / "export.json").unlink()
    rows = [f"{name},{int(label == 'bar')},{int(label == 'ring')}" for name, label in labels.items()]
    write(tmp_path / "_classes.csv", ["filename,bar,ring", *rows])
    assert labels_of(scan(tmp_path)) == labels


def test_labels_in_names(tmp_path, cli):
    labels = labelled(tmp_path, "train/{label}.{number}.png")
    put(tmp_path, "test1/1.png", "test1/2.png")
    assert cli("train", tmp_path).refused("--label-pattern")
    assert labels_of(scan(tmp_path, {"label_pattern": r"(\w+)\.\d+\.png"})) == labels


def test_folds_and_outputs_are_not_classes(tmp_path):
    for fold in range(3):
        labelled(tmp_path / "folds", f"fold_{fold}/{{label}}/{fold}-{{number}}.png")
    labelled(tmp_path / "augmented", "{label}/{number}.png")
    labelled(tmp_path / "augmented", "output/{label}/{number}.png")
    assert scan(tmp_path / "folds").classes == scan(tmp_path / "augmented").classes == list(TWO)


def test_masks_are_left_out_but_a_class_of_that_name_is_not(tmp_path):
    labels = labelled(tmp_path / "objects", "{label}/{serial}.png")
    for name in labels:
        mask = tmp_path / "objects" / Path(name).parent / "maps" / f"{Path(name).stem}-map.png"
        mask.parent.mkdir(exist_ok=True)
        Image.fromarray(np.tri(24, dtype=bool)).save(mask)
    table = scan(tmp_path / "objects")
    assert labels_of(table) == labels and sum("mask" in reason for reason in reasons(table).values()) == 20
    assert len(scan(make_folder(tmp_path / "faces", classes=("mask", "bare")))) == 20


def test_excluding(tmp_path, cli):
    assert scan(make_folder(tmp_path), {"exclude": "disc, */0.png"}).class_counts().tolist() == [9, 9]
    assert cli("train", tmp_path, "--exclude", "dics").refused("--exclude")


def test_nested_classes(tmp_path, cli):
    for chain in ("train/fruit/apple/gala", "train/fruit/kiwi", "train/dairy/milk", "test/dairy/fresh/milk"):
        put(tmp_path, *(f"{chain}/{number}.png" for number in range(5)))
    done = cli("train", tmp_path, "--model", "mlp", "--epochs", 1)
    assert "--label-depth leaf" in done.err and "--label-depth leaf" in done.out
    assert scan(tmp_path, {"label_depth": "leaf"}).classes == ["gala", "kiwi", "milk"]


def test_a_table_that_contradicts_the_folders(tmp_path, cli):
    labels = labelled(tmp_path, "{label}/{serial}.png")
    ages = {name: ("old", "new")[number % 2] for number, name in enumerate(labels)}
    write(tmp_path / "ages.csv", ["file,label", *map(",".join, ages.items())])
    assert cli("train", tmp_path).refused("--label-depth 1", "--label-file ages.csv")
    assert labels_of(scan(tmp_path, {"label_depth": "1"})) == labels
    assert labels_of(scan(tmp_path, {"label_file": "ages.csv"})) == ages


def test_labels_from_python(tmp_path):
    relative = labelled(tmp_path, "{label}_{number}.png")
    paths, labels = [tmp_path / name for name in relative], list(relative.values())
    ways = [
        {"data": pd.DataFrame({"path": paths, "label": labels})},
        {"data": list(zip(paths, labels))},
        {"data": paths, "labels": labels},
        {"data": tmp_path, "labels": pd.DataFrame({"file": list(relative), "label": labels})},
        {"data": tmp_path, "labels": lambda path: path.name.split("_")[0]},
    ]
    runs = [cardfast.train(**way, **QUICK) for way in ways]
    assert len({run.weights_sha256 for run in runs}) == 1 and runs[0].classes == list(TWO)
    assert [cardfast.evaluate(run.path).total for run in runs] == [4] * 5
    assert [list(cardfast.dataloaders(**way, model="mlp").vocab) for way in ways] == [list(TWO)] * 5
    with pytest.raises(CardfastError, match="20 paths and 19 labels"):
        cardfast.train(paths, labels=labels[1:])


def test_moved_data_is_named_once(tmp_path, cli):
    run = cardfast.train(make_folder(tmp_path / "before"), **QUICK)
    score = cli("eval", run.path, "--json").json
    shutil.move(tmp_path / "before", tmp_path / "after")
    assert cli("eval", run.path).refused("cardfast relocate")
    assert cli("relocate", run.path, put(tmp_path / "other", "a/1.png", "b/2.png")).refused("not that run's data")
    assert cli("relocate", run.path, tmp_path / "after").status == 0
    assert cli("eval", run.path, "--json").json == score
