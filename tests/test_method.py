"""The default's choice of method, a transformer's last blocks, a limit on size, and a limit on time."""

import math
import time
from pathlib import Path

import pytest
import timm
import torch

import cardfast
from cardfast.accelerate import remembering
from cardfast.models.last_blocks import LastBlocks
from cardfast.plain import loop
from cardfast.recipe.defaults import DEFAULT_BACKBONE, LARGE_BACKBONE
from cardfast.runs import checkpoint
from cardfast.training import method
from cardfast.workflows import budget
from pictures import make_folder, prepared, put


@pytest.fixture(autouse=True)
def _small_stand_ins(monkeypatch):
    """The two backbones, thin and with random weights, so that nothing is downloaded."""
    create = timm.create_model

    def thin(name, pretrained=False, **options):
        options |= {"depth": 4, "embed_dim": 24} if name == LARGE_BACKBONE else {}
        return create("mobilenetv3_small_050" if name == DEFAULT_BACKBONE else name, **options)

    monkeypatch.setattr(timm, "create_model", thin)


@pytest.fixture
def at_home(monkeypatch):
    monkeypatch.setattr(method, "_separation", lambda *_: 0.9)


@pytest.fixture
def images_computed(monkeypatch):
    counts, fixed_blocks = [], LastBlocks.fixed_blocks
    monkeypatch.setattr(LastBlocks, "fixed_blocks", lambda self, x: counts.append(len(x)) or fixed_blocks(self, x))
    return counts


def test_the_command_and_the_learner_choose_alike(shapes, at_home, cli):
    done = cli("train", shapes, "--epochs", 2, "-o", "run", "--json")
    assert done.json["recipe"]["model"] == LARGE_BACKBONE and "Method: the last blocks" in done.err
    assert done.json["answer_cost"]["megabytes"] * 1e6 == pytest.approx(
        Path("run/weights.safetensors").stat().st_size, 0.05
    )
    learn = cardfast.learner(cardfast.dataloaders(shapes))
    learn.fine_tune(2)
    again = cardfast.train(shapes, recipe="run/recipe.toml", loop="plain", report=False)
    assert cardfast.save_run(learn).weights_sha256 == again.weights_sha256 == done.json["weights_sha256"]
    assert cardfast.export(learn, "model.onnx").max_probability_difference < 1e-4
    assert cardfast.export(learn, "model.pkl", format="fastai").max_probability_difference < 1e-4
    assert cardfast.plot_heat_maps(learn).axes[0].images[1].get_array().shape == (12, 12)
    assert cardfast.train(shapes, start="run", epochs=1, report=False).recipe.tuned_blocks == 3


@pytest.mark.parametrize(
    ("untrained", "bar", "model", "why"),
    [
        (0.3, 0.85, DEFAULT_BACKBONE, "foreign"),
        (0.6, 1.01, LARGE_BACKBONE, "the small model only"),
    ],
)
def test_the_choice_follows_the_scores(shapes, monkeypatch, untrained, bar, model, why):
    monkeypatch.setattr(method, "_separation", lambda *_: untrained)
    monkeypatch.setattr(method, "_MASTERED", bar)
    run = cardfast.train(shapes, epochs=1, report=False)
    assert run.recipe.model == model and why in run.reading[-1]


def test_what_the_small_model_learns_at_once_is_left_to_it(shapes, monkeypatch):
    monkeypatch.setattr(method, "_separation", lambda *_: 0.6)
    monkeypatch.setattr(method, "_after_one_epoch", lambda *_: 0.95)
    assert cardfast.learner(cardfast.dataloaders(shapes)).recipe.model == DEFAULT_BACKBONE


def test_test_images_play_no_part_in_the_choice(tmp_path):
    data = make_folder(tmp_path, {"train": 6, "test": 2})
    before = method.pick_method(cardfast.audit(data).table, method.Choices(), loop.fit)[1]
    put(data, *(f"test/bar/more{number}.png" for number in range(20)), kind=2)
    assert method.pick_method(cardfast.audit(data).table, method.Choices(), loop.fit)[1] == before


@pytest.mark.parametrize(
    "settings", [{"size": 32}, {"lr": 0.01}, {"augment": "strong"}, {"recipe": "quick"}, {"max_mb": 20}]
)
def test_settings_for_the_small_model_keep_it(shapes, at_home, settings):
    assert cardfast.learner(cardfast.dataloaders(shapes), **settings).recipe.model == DEFAULT_BACKBONE


def test_a_limit_on_size_narrows_the_choice(shapes, cli):
    models = [prepared(shapes, max_mb=limit)[0].model for limit in (20, 10, 3, 1)]
    assert models == [DEFAULT_BACKBONE, "mobilenetv3_small_100", "mobilenetv3_small_050", "cnn"]
    assert cli("train", shapes, "--max-mb", 0.01).refused("--max-mb is 0.01")


def test_fixed_blocks_are_computed_once(shapes, images_computed):
    counts = []
    for epochs in (1, 4):
        images_computed.clear()
        cardfast.train(shapes, LARGE_BACKBONE, epochs=epochs, size=42, seed=epochs, report=False)
        counts.append(sum(images_computed))
    assert counts[0] == counts[1]


def test_the_run_computes_no_image_that_the_choice_has_seen(shapes, images_computed, monkeypatch):
    monkeypatch.setattr(method, "separation", lambda *_: 0.9)
    run = cardfast.train(shapes, epochs=1, seed=5, report=False)
    in_whole_groups = sum(math.ceil(count / 8) * 8 for count in run.counts.values())
    assert sum(count for count in images_computed if count == 8) == in_whole_groups


def test_remembering_changes_no_bit_even_across_a_resume(shapes, monkeypatch):
    settings = {"model": LARGE_BACKBONE, "epochs": 3, "size": 42, "bs": 7, "report": False}
    unbroken = cardfast.train(shapes, **settings)
    monkeypatch.setattr(remembering, "MOST_BYTES", 0)
    remembering._BY_WEIGHTS.clear()
    save = checkpoint.save_checkpoint

    def save_and_stop(state, path):
        save(state, path)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "save_checkpoint", save_and_stop)
        cardfast.train(shapes, out="stopped", **settings)
    assert cardfast.resume("stopped", report=False).weights_sha256 == unbroken.weights_sha256


def test_other_weights_never_get_old_outputs(shapes):
    learn = cardfast.learner(cardfast.dataloaders(shapes), LARGE_BACKBONE, size=42)
    learn.fine_tune(1)
    before = learn.get_preds()[0]
    weights = learn.model.state_dict()
    name = "network.vit.patch_embed.proj.weight"
    learn.model.load_state_dict(weights | {name: -weights[name]})
    assert not torch.allclose(before, learn.get_preds()[0], atol=1e-4)


def test_the_winner_of_a_time_limit_repeats(cli):
    done = cli("train", "digits", "--model", "mlp", "--time", 10, "-o", "run", "--json").json
    [kept] = [trial for trial in done["trials"] if trial["kept"]]
    assert kept["score"] == max(trial["score"] or 0 for trial in done["trials"])
    assert kept["epochs"] == done["recipe"]["epochs"]
    assert cardfast.train("digits", recipe="run/recipe.toml", report=False).weights_sha256 == done["weights_sha256"]


def test_a_trial_that_is_too_slow_is_given_up(monkeypatch):
    plans = iter([(8, 100_000)])
    monkeypatch.setattr(budget, "_plan", lambda *_: next(plans, None))
    run = cardfast.train("digits", "mlp", hidden=(), time=600, report=False)
    assert [(trial["kept"], trial["score"] is None) for trial in run.trials] == [(True, False), (False, True)]


def test_a_time_that_cannot_work_is_refused(shapes, cli, monkeypatch):
    assert cli("train", shapes, "--time", 1).refused("too short")
    assert cli("train", shapes, "--time", 60, "--epochs", 3).refused("--time chooses that")
    assert cli("train", shapes, "--time", 60, "--folds", 3).refused("cannot be combined with folds")
    clock, began = time.perf_counter, time.perf_counter()
    monkeypatch.setattr(time, "perf_counter", lambda: began + 1000 * (clock() - began))  # a slow machine
    assert cli("train", shapes, "--model", "cnn", "--time", 10, "-o", "run").refused("It needs about")
    assert not list(Path("run").glob("[a-z]*"))
