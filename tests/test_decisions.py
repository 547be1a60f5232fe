"""Thresholds for a recall or a precision."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from starlette.testclient import TestClient

import cardfast
from cardfast.data.sources.scan import tree_of
from cardfast.results.decisions import decide_for
from cardfast.results.metrics import Evaluation
from cardfast.serving.server import application


def answers(rng, count):
    probability = rng.beta(0.4, 1.2, count)
    labels = (rng.random(count) < probability).astype(int)
    return Evaluation("valid", ["good", "bad"], [], labels, np.stack([1 - probability, probability], 1))


def test_a_recall_holds_on_new_images():
    rng = np.random.default_rng(0)
    new = answers(rng, 50_000)
    of_bad = new.probabilities[new.labels == 1, 1]
    decisions = [decide_for(answers(rng, 400), "bad", "recall", 0.9) for _ in range(200)]
    recalls = np.array([(of_bad >= decision.threshold).mean() for decision in decisions])
    low, high = np.transpose([decision.recall_interval for decision in decisions])
    assert 0.9 <= recalls.mean() < 0.915 and ((low <= recalls) & (recalls <= high)).mean() > 0.92


def test_a_precision_is_reached_or_refused():
    valid = answers(np.random.default_rng(0), 1000)
    assert 0.9 <= decide_for(valid, "BAD", "precision", 0.9).precision < 0.92
    valid.labels[:] = valid.probabilities[:, 1] < 0.5
    with pytest.raises(cardfast.CardfastError, match="No threshold"):
        decide_for(valid, "bad", "precision", 0.99)


def test_the_headline_gives_the_score_of_guessing():
    result = answers(np.random.default_rng(0), 1000)
    assert f"always guessing good scores {(result.labels == 0).mean():.1%}" in result.verdict()
    result.labels[:] = np.arange(1000) % 2
    assert "guessing" not in result.verdict()


@pytest.fixture(scope="module")
def weak(tmp_path_factory):
    out = tmp_path_factory.mktemp("weak") / "run"
    return cardfast.train("digits", "mlp", hidden=(), epochs=1, out=out, report=False)


def test_eval_predict_and_the_server_use_the_files_threshold(weak, cli):
    before = cli("eval", weak.path, "--split", "valid", "--json").json
    [decision] = cli("export", weak.path, "--recall", "8=95%", "--json").json["decisions"]
    file = weak.path / "model.onnx"
    after = cli("eval", file, "--split", "valid", "--json").json
    assert before["per_class"][8]["recall"] == decision["recall_before"] < 0.9
    assert after["per_class"][8]["recall"] == decision["recall"] >= 0.95
    assert after["thresholds"] == {"8": decision["threshold"]} and after["independent"] is False
    assert cli("eval", weak.path, "--split", "valid", "--json").json == before

    on_test = cardfast.evaluate(file)
    images = [tree_of("digits").read(path) for path in on_test.paths]
    predicted = cardfast.predict(file, images)
    assert [int(answer.label) for answer in predicted] == on_test.predictions.tolist()
    overruled = next(place for place, answer in enumerate(predicted) if answer.label != answer.top[0][0])
    client = TestClient(application(cardfast.Predictor(file)), base_url="http://localhost")
    reply = client.post("/predict", content=images[overruled]).json()
    assert (reply["label"], reply["sure"]) == ("8", False)

    shutil.copy(file, "alone.onnx")
    assert cli("eval", "alone.onnx").refused("Give labelled images")
    alone = cli("eval", "alone.onnx", "digits")
    assert "Not checked for leaks" in alone.out and "8, at its threshold" in alone.out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--recall", "0.95"], "a class and a share"),
        (["--recall", "8=95"], "at most 1"),
        (["--recall", "eight=0.9"], "no class 'eight'"),
        (["--recall", "8=0.9", "--precision", "3=0.9"], "only one class"),
        (["--recall", "8=0.9", "--format", "fastai"], "no effect"),
    ],
)
def test_bad_goals_are_refused(weak, cli, options, words):
    assert cli("export", weak.path, "-o", "model.onnx", *options).refused(words)
    assert not Path("model.onnx").exists()
