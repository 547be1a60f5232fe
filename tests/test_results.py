import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance
from sklearn import metrics

import cardfast
from cardfast.results import charts
from cardfast.results.metrics import Evaluation, chance_of_difference
from pictures import CLASSES, make_folder, put


def guessed(classes, images=2000, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, classes, images)
    scores = rng.random((images, classes)) + 0.6 * np.eye(classes)[labels]
    scores = scores.round(1) + 0.01 if classes == 2 else scores  # ties, for the ROC curve
    names = [f"$class_{number} of a rather long $ name" for number in range(classes)]
    return Evaluation("test", names, [""] * images, labels, scores / scores.sum(1, keepdims=True))


@pytest.mark.parametrize("classes", [2, 53])
def test_figures_equal_scikit_learns(classes):
    result = guessed(classes)
    truth, said = result.labels, result.predictions
    theirs = metrics.precision_recall_fscore_support(truth, said, zero_division=0)
    assert np.allclose([score[1:] for score in result.per_class], np.transpose(theirs))
    assert result.accuracy == pytest.approx(metrics.accuracy_score(truth, said))
    assert result.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(truth, said))
    if classes == 2:
        assert result.roc_auc == pytest.approx(metrics.roc_auc_score(truth, result.probabilities[:, 1]))
    else:
        assert result.top_k(3) == pytest.approx(metrics.top_k_accuracy_score(truth, result.probabilities, k=3))


def test_a_difference_is_told_from_noise():
    good = guessed(5)
    bad = Evaluation("test", good.classes, good.paths, good.labels, np.roll(good.probabilities, 1, 1))
    assert chance_of_difference(good.right, bad.right) < 0.001 and chance_of_difference(good.right, good.right) == 1


@pytest.mark.parametrize("classes", [2, 53, 1000])
def test_labels_of_charts_do_not_overlap(classes):
    result = guessed(classes)
    for plot in (
        charts.confusion_chart(result),
        charts.pairs_chart(result),
        charts.balance_chart(result.classes, {"train": result.marks.sum(0)}),
        charts.trade_off_chart(result),
    ):
        plot.draw_without_rendering()
        boxes = [label.get_window_extent() for label in plot.axes[0].get_yticklabels()]
        assert boxes and all(box.x0 >= 0 and box.count_overlaps(boxes) == 1 for box in boxes)


@pytest.mark.parametrize("name", [name for name in dir(cardfast) if name.startswith("plot_")])
def test_each_plot_takes_a_learner_as_it_takes_a_run(run, name):
    ours, theirs = (getattr(cardfast, name)(subject) for subject in (run.path, cardfast.load_run(run)))
    assert ours._repr_png_() == theirs._repr_png_()


@pytest.fixture
def mislabelled(tmp_path):
    """Four images of each class, and two discs and a ring among the bars. The `run` gets every true shape right."""
    make_folder(tmp_path, {"": 4})
    put(tmp_path, "bar/disc 1.png", "bar/disc 2.png", kind=1)
    return put(tmp_path, "bar/ring.png", kind=2)


def drawn(axis):
    return (np.asarray(axis.images[0].get_array()) * 255).round().astype(np.uint8)


def test_plots_of_mistakes_show_the_known_ones(run, mislabelled):
    [axis] = cardfast.plot_confusion(run, data=mislabelled).axes
    cells = {text.get_position()[::-1]: int(text.get_text()) for text in axis.texts}
    assert cells == {(0, 0): 4, (0, 1): 2, (0, 2): 1, (1, 1): 4, (2, 2): 4}
    assert (axis.get_ylabel(), [label.get_text() for label in axis.get_yticklabels()]) == ("labelled", list(CLASSES))

    [axis] = cardfast.plot_confused_pairs(run, data=mislabelled).axes
    bars = {label.get_text(): bar.get_width() for label, bar in zip(axis.get_yticklabels(), axis.patches)}
    assert bars == {"bar → disc": 2, "bar → ring": 1}

    axes = cardfast.plot_mistakes(run, data=mislabelled).axes
    assert len(axes) == 3
    for axis in axes:
        path, label, prediction = axis.get_title().splitlines()
        assert label == "is bar" and prediction.startswith(f"said {path[4:8]}")
        assert (drawn(axis) == np.asarray(Image.open(mislabelled / path))).all()

    [axis] = cardfast.plot_reliability(run, data=mislabelled).axes
    counts = [int(text.get_text()) for text in axis.texts]
    assert sum(counts) == 15 and axis.collections[0].get_offsets()[:, 1] @ counts == pytest.approx(12)


def test_plots_of_a_run_show_its_figures(run, shapes):
    loss, accuracy = cardfast.plot_history(run).axes
    for axis, figure in ((loss, "loss"), (accuracy, "accuracy")):
        curves = {line.get_label(): list(line.get_ydata()) for line in axis.lines}
        assert curves == {split: [vars(epoch)[f"{split}_{figure}"] for epoch in run.history] for split in curves}
        assert list(curves) == ["train", "valid"]

    [axis] = cardfast.plot_balance(run).axes
    widths = {bars.get_label(): [bar.get_width() for bar in bars] for bars in axis.containers}
    assert widths == {"train": [15] * 3, "valid": [5] * 3, "test": [5] * 3}

    labels = {Image.open(path).tobytes(): path.parent.name for path in shapes.glob("train/*/*")}
    axes = cardfast.plot_batch(run, count=4).axes
    assert [axis.get_title() for axis in axes[:4]] == [labels[drawn(axis).tobytes()] for axis in axes[:4]]
    assert not any(drawn(axis).tobytes() in labels for axis in axes[4:])


def test_plots_of_answers_show_the_answers(run, shapes):
    file = shapes / "test/ring/0.png"
    picture, bars = cardfast.plot_predictions(run, file).axes
    shown = {label.get_text(): bar.get_width() for label, bar in zip(bars.get_yticklabels(), bars.patches)}
    assert shown == pytest.approx(dict(cardfast.predict(run, file).top))
    assert (drawn(picture) == np.asarray(Image.open(file))).all()

    corner = Image.new("RGB", (24, 24), (45, 45, 45))
    corner.paste((40, 200, 60), (0, 12, 12, 24))
    [axis] = cardfast.plot_heat_maps(run, corner).axes
    heat = np.asarray(axis.images[1].get_array())
    quarters = heat.reshape(2, 3, 2, 3).mean((1, 3))
    assert axis.get_title() == "disc" and quarters[1, 0] == quarters.max() > 1.5 * quarters[0, 1]


def test_eval_of_new_data_goes_by_name(run, shapes, tmp_path, cli):
    shutil.copytree(shapes / "test/ring", tmp_path / "Ring")
    shutil.copy(shapes / "train/ring/0.png", tmp_path / "Ring/leak.png")
    put(tmp_path, "Ring/wrong.png", "star/0.png")
    result = cli("eval", run.path, tmp_path, "--json", "--csv", "rows.csv").json
    assert (result["correct"], result["total"], result["without_leaks"]["total"]) == (6, 7, 6)
    assert [skip["path"] for skip in result["skipped"]] == ["star/0.png"]
    with open("rows.csv", encoding="utf-8-sig") as file:
        assert [row["path"] for row in csv.DictReader(file) if row["correct"] == "False"] == ["Ring/wrong.png"]
    assert "Ring/wrong.png" in cardfast.plot_mistakes(run, data=tmp_path).axes[0].get_title()


def test_validating_on_test_is_marked(shapes, cli):
    run = cardfast.train(shapes, "mlp", epochs=1, validate_on_test=True)
    assert (
        "Not independent" in cli("eval", run.path).out and "Not independent" in (run.path / "report.html").read_text()
    )


def test_audit(tmp_path, cli):
    import random

    from cardfast.data.deck import CLASSES as CARDS, draw_card

    for split in ("train", "test"):
        for name in CARDS[:24]:
            (tmp_path / split / name).mkdir(parents=True)
            draw_card(name, random.Random(split)).save(tmp_path / split / name / "0.png")  # one deck, on one table
    original = Image.open(tmp_path / "train/six of hearts/0.png")
    ImageEnhance.Brightness(original.resize((90, 120))).enhance(0.9).save(tmp_path / "test/six of hearts/twin.jpg")
    shutil.copy(tmp_path / "train/two of clubs/0.png", tmp_path / "train/two of spades/copy.png")
    (tmp_path / "train/two of clubs/broken.jpg").touch()
    found = cli("audit", tmp_path, "--json", "--plot", "sheet.png").json
    assert [pair["paths"] for pair in found["leaks"]] == [["test/six of hearts/twin.jpg", "train/six of hearts/0.png"]]
    assert [pair["labels"] for pair in found["conflicts"] if pair["exact"]] == [["two of clubs", "two of spades"]]
    assert len(found["duplicates"]) == 2 and len(found["skipped"]) == 1 and Path("sheet.png").exists()
    options = ("--model", "mlp", "--epochs", 1, "--validate-on-test", "--no-report")
    assert "1 pictures have more than one label" in cli("train", tmp_path, *options).err


def test_audit_ranks_wrong_labels(run, tmp_path):
    put(make_folder(tmp_path), "bar/really a disc.png", kind=1)
    assert cardfast.audit(tmp_path, run).suspects[0][:3] == ("bar/really a disc.png", "bar", "disc")
