"""Several labels to an image, from the table to the server."""

import csv
import itertools
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from fastai.vision.all import ClassificationInterpretation, load_learner
from hypothesis import given, strategies as st
from PIL import Image
from sklearn import metrics
from starlette.testclient import TestClient

import cardfast
from cardfast.data.deck import CLASSES as CARDS
from cardfast.data.sources.label_lists import label_lists
from cardfast.data.sources.scan import scan
from cardfast.models.calibration import fit_thresholds
from cardfast.recipe.choices import choose
from cardfast.recipe.defaults import Statistics, resolve
from cardfast.results.multi_label import MultiLabelEvaluation
from cardfast.serving.server import application
from cardfast.task import MultiLabelTask
from pictures import put, read

TAGS = ("blue", "red", "sea green")
SMALL = {"model": "cnn", "channels": (8, 16), "bs": 16, "augment": "none"}


def tagged(number):
    """A picture on noise with a patch of each of its tags' colours."""
    rng = np.random.default_rng(number)
    pixels = rng.integers(0, 90, (24, 24, 3), np.uint8)
    tags = [tag for place, tag in enumerate(TAGS) if (number % 7 + 1) >> place & 1]
    for tag in tags:
        row, column = 8 * TAGS.index(tag), rng.integers(0, 16)
        pixels[row : row + 8, column : column + 8, (2, 0, 1)[TAGS.index(tag)]] = 255
    return Image.fromarray(pixels), tags


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagged")
    for number in range(210):
        tagged(number)[0].save(folder / f"{number}.png")
    return folder


TRUTH = {f"{number}.png": tagged(number)[1] for number in range(210)}


def write(path, rows):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return str(Path(path).absolute())


def labels_of(table):
    return {Path(path).name: table.task.names(label, table.classes) for path, label in zip(table.path, table.label)}


@pytest.fixture(scope="module")
def run(folder, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("multi")
    rows = [
        [name, ";".join(tags), "test" if number >= 168 else "train"]
        for number, (name, tags) in enumerate(TRUTH.items())
    ]
    table = write(scratch / "tags.csv", [["file", "tags", "split"], *rows])
    return cardfast.train(folder, label_file=table, epochs=30, out=scratch / "run", **SMALL)


FORMS = {
    **{
        repr(sign): [["file", "labels"], *([name, sign.join(tags)] for name, tags in TRUTH.items())]
        for sign in (" ", ",", ", ", ";", "|")
    },
    "python": [["file", "labels"], *([name, tags] for name, tags in TRUTH.items())],
    "numpy": [["file", "labels"], *([name, np.array(tags)] for name, tags in TRUTH.items())],
    "a row each": [["file", "label"], *([name, tag] for name, tags in TRUTH.items() for tag in tags)],
    "a column each": [["file", *TAGS], *([name, *(int(tag in tags) for tag in TAGS)] for name, tags in TRUTH.items())],
    "true and false": [["file", *TAGS], *([name, *(tag in tags for tag in TAGS)] for name, tags in TRUTH.items())],
    "both": [
        ["file", "Genre", *TAGS],
        *([name, tags, *(int(tag in tags) for tag in TAGS)] for name, tags in TRUTH.items()),
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_table_gives_the_same_labels(folder, form):
    table = scan(folder, {"label_file": write("labels.csv", FORMS[form])})
    assert table.classes == list(TAGS) and labels_of(table) == TRUTH


def test_lists_from_json_and_python(folder):
    Path("labels.json").write_text(json.dumps([{"file": name, "labels": tags} for name, tags in TRUTH.items()]))
    assert labels_of(scan(folder, {"label_file": "labels.json"})) == TRUTH
    assert labels_of(scan(folder, label_of=lambda path: TRUTH[path.name])) == TRUTH
    frame = pd.DataFrame({"file": [folder / name for name in TRUTH], "labels": list(TRUTH.values())})
    assert labels_of(read(frame)) == TRUTH


@pytest.mark.parametrize(
    "classes",
    [
        CARDS,
        ["hot dog", "dog", "sea lion", "lion", "cat"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus", "shark"],
        ["poodle", "toy poodle", "standard poodle"],
        ["apple", "rotten apple", "banana", "rotten banana"],
        ["Smith, John", "Smith, Ann", "Jones, Mary"],
        ["[unknown]", "cat (young)", "(none)"],
    ],
)
def test_names_with_spaces_and_commas_stay_whole(classes):
    assert label_lists("labels.csv", classes) == ({name: [name] for name in classes}, "")


def test_labels_that_never_stand_alone_are_still_found():
    extras = itertools.chain.from_iterable(itertools.combinations(("road", "water", "farm"), n) for n in range(4))
    cells = [" ".join([sky, "forest", *more]) for more in extras for sky in ("clear", "haze")]
    assert label_lists("labels.csv", cells)[1] == "space"


def test_an_unclear_separator_is_asked_about(tmp_path, cli):
    cells = [f"{colour},{thing}" for colour in ("red", "blue", "grey") for thing in ("shirt", "shoe", "hat")]
    put(tmp_path, *(f"{number}.png" for number in range(9)))
    table = write(tmp_path / "labels.csv", [["file", "label"], *([f"{n}.png", cell] for n, cell in enumerate(cells))])
    assert cli("audit", table).refused("--label-separator ,", "--label-separator none")
    assert len(cli("audit", table, "--label-separator", ",", "--json").json["balance"]) == 6
    assert len(cli("audit", table, "--label-separator", "none", "--json").json["balance"]) == 9


def test_flags_beside_a_column_of_classes_are_asked_about(folder, cli):
    rows = [[name, "cat" if number % 2 else "dog", number % 3 > 0, number % 5 > 0] for number, name in enumerate(TRUTH)]
    table = write("labels.csv", [["file", "animal", "indoors", "flash"], *rows])
    assert cli("audit", folder, "--label-file", table).refused("--label-column indoors,flash", "--label-column animal")
    chosen = scan(folder, {"label_file": table, "label_column": "indoors,flash"})
    assert chosen.class_counts().tolist() == [168, 140] and len(chosen) == 210


def test_the_split_is_stratified_and_counts_images_without_labels(folder):
    table = read(
        folder, label_file=write("labels.csv", FORMS["python"][:141] + [[name, []] for name in list(TRUTH)[140:]])
    )
    valid = table.subset("valid")
    assert np.abs(valid.class_counts() - 16).max() <= 1 and (~valid.label.any(1)).sum() == 14


@given(st.integers(0, 1000), st.integers(2, 60))
def test_figures_are_scikit_learns(seed, count):
    rng = np.random.default_rng(seed)
    probabilities, thresholds = rng.random((count, 4)).round(1), rng.random(4)  # with ties
    labels = rng.random((count, 4)) < 0.3
    labels[0] = True
    result = MultiLabelEvaluation(
        "test", list("abcd"), [], labels, probabilities, task=MultiLabelTask(), thresholds=thresholds
    )
    said = probabilities >= thresholds
    assert result.mean_average_precision == pytest.approx(metrics.average_precision_score(labels, probabilities))
    assert result.micro_f1 == pytest.approx(metrics.f1_score(labels, said, average="micro"))
    assert result.macro_f1 == pytest.approx(metrics.f1_score(labels, said, average="macro", zero_division=0))
    assert result.accuracy == pytest.approx(metrics.accuracy_score(labels, said))


def test_a_label_that_cannot_be_found_is_not_given_to_every_image():
    rng = np.random.default_rng(0)
    probabilities, labels = rng.uniform(0, 0.04, (2000, 2)), rng.random((2000, 2)) < 0.02
    assert not (probabilities >= fit_thresholds(probabilities, labels)).any()


def test_a_run_is_scored_and_reported(run, cli):
    result = cli("eval", run.path, "--json", "--csv", "scores.csv").json
    assert result["mean_average_precision"] > 0.99 and result["micro_f1"] > 0.95 and result["total"] == 42
    assert list(result["thresholds"]) == list(TAGS) and set(result["thresholds"].values()) != {0.5}
    assert "blue; red" in Path("scores.csv").read_text()
    assert "test mean average precision" in (run.path / "report.html").read_text()
    assert "tie" in cardfast.report(run, run, out="both.html").read_text()
    assert cli("runs", run.path.parent, "--json").json[0]["score"] == pytest.approx(result["mean_average_precision"])


@pytest.mark.parametrize("name", [name for name in dir(cardfast) if name.startswith("plot_")])
def test_every_plot_draws(run, name):
    assert getattr(cardfast, name)(run)._repr_png_().startswith(b"\x89PNG")


def test_the_export_and_the_server_give_every_label(run, folder, cli):
    done = cardfast.export(run, "tags.onnx", recall={"red": 0.9}, precision={"blue": 0.9})
    assert done.agreed == done.checked
    cardfast.export(run, "tags.onnx")
    files = [folder / f"{number}.png" for number in range(203, 210)]
    for subject in (run.path, "tags.onnx"):
        answers = [json.loads(line) for line in cli("predict", subject, *files, "--json").out.splitlines()]
        assert [sorted(answer["labels"]) for answer in answers] == [TRUTH[file.name] for file in files]
    client = TestClient(application(cardfast.Predictor("tags.onnx")), base_url="http://localhost")
    assert sorted(client.post("/predict", content=files[-1].read_bytes()).json()["labels"]) == list(TAGS)
    [decision] = onnxruntime.InferenceSession("tags.onnx").run(["decision"], {"pixels": np.array(tagged(205)[0])[None]})
    assert decision.tolist() == [[True, True, False]]


def test_audit_finds_a_missing_label(run, folder):
    wrong = TRUTH | {"209.png": ["blue", "red"]}
    found = cardfast.audit(folder, run, label_file=write("labels.csv", [["file", "labels"], *wrong.items()]))
    assert found.suspects[0][:3] == ("209.png", "blue; red", "blue; red; sea green")


def test_the_loops_and_the_learner_agree(folder):
    settings = SMALL | {"label_file": write("labels.csv", FORMS["python"]), "epochs": 2}
    assert cardfast.compare(folder, **settings).identical
    learn = cardfast.learner(cardfast.dataloaders(folder, **settings))
    learn.fine_tune()
    saved = cardfast.save_run(learn, "saved")
    assert saved.weights_sha256 == cardfast.train(folder, **settings, report=False).weights_sha256
    ClassificationInterpretation.from_learner(learn).plot_top_losses(2)
    cardfast.export(saved, "tags.pkl", format="fastai")
    assert list(load_learner("tags.pkl").predict(folder / "6.png")[0]) == list(learn.predict(folder / "6.png")[0])


def test_folds_and_new_data(folder):
    table = write("labels.csv", FORMS["' '"])
    run = cardfast.train(folder, label_file=table, folds=2, refit=True, epochs=8, **SMALL)
    assert cardfast.evaluate(run).total == 210 and min(run.folds["accuracies"]) > 0.9
    few = write("few.csv", [["file", "labels"], [folder / "2.png", "blue red"], [folder / "3.png", "sea green"]])
    assert cardfast.evaluate(run, data=few).labels.tolist() == [[True, True, False], [False, False, True]]


def test_combinations_can_still_be_classes(folder, cli):
    table = write("labels.csv", FORMS["';'"])
    assert cli("train", folder, "--label-file", table, "--loss", "cross_entropy").refused("--label-separator none")
    run = cardfast.train(folder, label_file=table, label_separator="none", epochs=1, report=False, **SMALL)
    assert len(run.classes) == 7 and cardfast.evaluate(run).total == run.counts["valid"]


def test_a_pretrained_model_has_defaults_for_several_labels():
    recipe = resolve(choose(), Statistics(5000, side=400, grey=False, multi_label=True))
    assert (recipe.size, recipe.epochs, recipe.lr_mult, recipe.probe, recipe.first_scale) == (224, 2, 10, False, 1)
