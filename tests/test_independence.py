"""A score never claims more than was measured on images that the model had not seen."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import cardfast
from cardfast.data import twins
from cardfast.data.likeness import is_one_picture
from cardfast.models.calibration import calibrate, with_prototypes
from cardfast.task import Task
from pictures import make_folder, put, read, scene

QUICK = {"epochs": 2, "report": False}


def film(root, clips, frames):
    """Clips from a shaky camera. Every fourth frame is a test image."""
    rng = np.random.default_rng(0)
    for clip in range(clips):
        for frame in range(frames):
            x, y = rng.random(2) * 2
            levels = np.asarray(scene(clip).resize((80, 80), 2, (x, y, x + 93, y + 93))) + rng.normal(0, 3, (80, 80, 3))
            path = root / ("train" if frame % 4 else "test") / "ab"[clip % 2] / f"{clip}-{frame}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(levels.clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return root


@pytest.mark.parametrize(("clips", "frames"), [(2, 200), (50, 8)])
def test_every_leaked_frame_is_found(tmp_path, cli, monkeypatch, clips, frames):
    monkeypatch.setattr(twins, "_AT_ONCE", 100)
    data = film(tmp_path, clips, frames)
    for number in range(6):
        scene(1000 + number).save(data / "test/a" / f"new{number}.jpg")
    done = cli("train", data, "--model", "mlp", "--size", 16, "--epochs", 1, "--out", "run")
    assert "/6;" in done.out.splitlines()[-1] and "without 100 leaked" in done.out.splitlines()[-1]
    assert "without 100 leaked" in Path("run/report.html").read_text()
    result = cardfast.evaluate("run")
    assert result.leaked.tolist() == ["new" not in path for path in result.paths] and not result.independent
    found = {path for pair in cardfast.audit(data).leaks for path in pair.paths if path.startswith("test")}
    assert len(found) == 100 and not any("new" in path for path in found)


def test_each_image_gets_a_bounded_number_of_close_looks(tmp_path, monkeypatch):
    images, looks = read(film(tmp_path, 2, 200)), []
    monkeypatch.setattr(twins, "is_one_picture", lambda *_, **__: looks.append(1))
    assert (twins.closest_twins(images.subset("test"), images.subset("train")) == -1).all() and len(looks) == 4 * 100


def test_parts_from_one_production_line_are_not_twins():
    def cell(seed):
        part = Image.new("F", (128, 128), 170)
        for y in (22, 64, 106):
            ImageDraw.Draw(part).line((0, y, 128, y), 70, 3)
        return Image.fromarray((np.asarray(part) + np.asarray(scene(seed, 128).convert("F")) / 40).astype(np.uint8))

    assert not any(is_one_picture(cell(0), cell(seed)) for seed in range(1, 9))
    assert is_one_picture(cell(0), cell(0).resize((100, 100)))


def test_renamed_training_images_leave_the_headline(run, shapes, tmp_path, cli):
    for split, count in (("train", 5), ("valid", 2), ("test", 5)):
        for number in range(count):
            (tmp_path / "bar").mkdir(exist_ok=True)
            Image.open(shapes / split / f"bar/{number}.png").save(tmp_path / f"bar/{split[1]}{number}.bmp")
    result = cli("eval", run.path, tmp_path, "--json").json
    assert not result["independent"] and (result["total"], result["without_leaks"]["total"]) == (12, 5)
    assert "/5;" in cli("eval", run.path, tmp_path).out.splitlines()[0]
    assert "all on images that the model has seen" in cardfast.evaluate(run, "train").verdict()
    assert cardfast.evaluate(run).independent and not cardfast.evaluate(run, "valid").independent


def test_what_an_ancestor_saw_counts(tmp_path):
    old, new = film(tmp_path / "old", 4, 8), make_folder(tmp_path / "new", classes=("a", "b"))
    child = grandparent = cardfast.train(old, "mlp", **QUICK)
    for _ in range(2):
        child = cardfast.train(new, start=child, **QUICK)
    exposure = cardfast.evaluate(child, data=old / "test").exposure
    assert (exposure.trained | exposure.validated).all() and exposure.trained.any()
    trained_on = grandparent.counts["train"]
    shutil.rmtree(grandparent.path)
    result = cardfast.evaluate(child, data=old / "train")
    assert not result.independent and result.leaked.sum() == trained_on


def test_an_audit_without_a_split_makes_no_claim_about_leaks(tmp_path, cli):
    assert "Leaks from train" not in cli("audit", make_folder(tmp_path)).out
    assert not cli("audit", tmp_path, "--json").json["leaks_checked"]


def test_wrong_labels_that_were_learned_by_heart(tmp_path):
    data = make_folder(tmp_path / "data", {"train": 30, "valid": 3})
    wrong = {f"train/bar/wrong{number}.png" for number in range(3)}
    put(data, *wrong, kind=1)
    run = cardfast.train(data, "test_resnet", size=64, epochs=15, augment="none", lr_mult=1, report=False)
    assert cardfast.evaluate(run, "train").accuracy == 1
    assert {suspect.path for suspect in cardfast.audit(data, run).suspects[:3]} == wrong
    from_scratch = cardfast.audit(data, cardfast.train(data, "mlp", **QUICK))
    assert {suspect.path for suspect in from_scratch.suspects[:3]} == wrong


def test_a_report_names_no_winner_among_other_images(run, shapes, tmp_path):
    other = cardfast.train(put(make_folder(tmp_path / "other", {"train": 9}), "test/bar/only.png"), "mlp", **QUICK)
    weak = cardfast.train(shapes, "mlp", lr=1e-9, zero_head=False, **QUICK)
    headline = cardfast.report(other, run, weak).read_text().split('class="panel"')[1].split("</div>")[0]
    assert "No winner" in headline and other.path.name not in headline
    assert f"{run.path.name} beats {weak.path.name} by more than noise" in headline


def outputs(rng, count, classes, signal, spread=None):
    """Logits, features and labels of a made-up model. `spread` is how much each class varies."""
    labels = np.arange(count) % classes
    noise = rng.normal(size=(count, 60)) * (1 if spread is None else np.array(spread)[labels, None])
    features = torch.tensor(signal * np.eye(60)[labels] + noise, dtype=torch.float32)
    return features[:, :classes], features, labels


def calibrated(valid, train):
    (logits, features, labels), (_, train_features, train_labels) = valid, train
    fresh = with_prototypes(Task(), train_features, train_labels)
    return calibrate(
        fresh, logits, fresh.familiarity(features), labels, fresh.familiarity(train_features), train_labels
    )


@pytest.mark.parametrize(("classes", "signal"), [(2, 1.5), (2, 2.5), (4, 2), (50, 3.5), (2, 0)])
def test_sure_answers_are_right(classes, signal):
    rng = np.random.default_rng(0)
    fitted = calibrated(valid := outputs(rng, 1000, classes, signal), outputs(rng, 500, classes, signal))
    for (logits, features, labels), least in ((valid, 0.95), (outputs(rng, 4000, classes, signal), 0.92)):
        sure = fitted(logits, features)[1].numpy()
        assert sure.any() == bool(signal) and (logits.numpy().argmax(1) == labels)[sure].sum() >= least * sure.sum()
    assert fitted.least_confidence > 0.5


def test_a_varied_class_is_not_mostly_unsure():
    rng, spread = np.random.default_rng(0), [2.5] + [0.5] * 59
    fitted = calibrated(outputs(rng, 300, 60, 20, spread), outputs(rng, 540, 60, 20, spread))
    logits, features, labels = outputs(rng, 6000, 60, 20, spread)
    assert fitted(logits, features)[1].numpy()[labels == 0].mean() > 0.9


def test_a_handful_of_validation_images_is_said_and_handled(capsys):
    few, many = (cardfast.train("digits", "mlp", valid_share=share, epochs=8, report=False) for share in (0.001, 0.2))
    assert capsys.readouterr().err.count("too few to calibrate") == 1
    images = read("digits")
    answers = [cardfast.predict(own, images.subset("test").pixels()) for own in (few, many)]
    sure = [np.mean([answer.sure for answer in own]) for own in answers]
    assert sure[0] > sure[1] - 0.1
    assert all(bool(answer.reason) != answer.sure for answer in answers[1])
