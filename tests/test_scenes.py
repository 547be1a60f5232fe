"""Scenes, growing images and quarter turns."""

import numpy as np
import pytest
import torch
from fastai.callback.core import Callback

import cardfast
from cardfast import Recipe
from cardfast.augment import scenes
from cardfast.augment.transforms import augment
from cardfast.errors import CardfastError
from cardfast.models.building import build_classifier
from cardfast.models.heat_maps import heat_maps
from cardfast.workflows.fitting import first_state, run_loop
from pictures import prepared

SMALL = {"channels": (8, 16), "size": 16, "bs": 8}


@pytest.fixture
def on_black(monkeypatch):
    monkeypatch.setattr(scenes, "backdrops", lambda *_: torch.zeros(1, 3, 4, 4, dtype=torch.uint8))
    monkeypatch.setattr(scenes, "lit", lambda images, _: images)


def test_a_scene_never_mirrors_its_picture(on_black):
    picture = torch.zeros(3, 48, 48)
    picture[0, 14:22, 14:22] = picture[1, 14:22, 26:34] = picture[2, 26:34, 14:22] = 1  # clockwise: red, green, blue
    spots = scenes.in_scenes(picture.expand(200, -1, -1, -1), 1, 48, 0.72, torch.Generator().manual_seed(0))
    spots = (spots - 0.1).relu()
    x, y = ((spots.sum(axis) * torch.arange(48)).sum(2) / spots.sum((2, 3)) for axis in (2, 3))
    across, down = x[:, 1:] - x[:, :1], y[:, 1:] - y[:, :1]
    assert (across[:, 0] * down[:, 1] > down[:, 0] * across[:, 1]).all()
    assert np.histogram(torch.atan2(down[:, 0], across[:, 0]), 8, (-np.pi, np.pi))[0].min() > 5  # at every angle


def test_a_smaller_frame_leaves_the_smallest_pictures_their_pixels(on_black):
    def smallest_area(side):
        placed = scenes.in_scenes(torch.ones(300, 1, side, side), 1, 64, 0.72, torch.Generator().manual_seed(0))
        return float((placed > 0.2).sum((1, 2, 3)).float().quantile(0.02))

    assert smallest_area(44) == pytest.approx(smallest_area(64), rel=0.2)


def test_fine_tune_grows_over_its_own_epochs_and_other_fits_do_not(shapes):
    class Sides(Callback):
        def before_batch(self):
            if not self.iter:
                seen[self.training].append(self.xb[0].shape[-1])

    seen = {True: [], False: []}
    learn = cardfast.learner(cardfast.dataloaders(shapes, **SMALL), "cnn", first_scale=0.5, cbs=Sides())
    learn.fine_tune(5)
    learn.fine_tune(2)
    learn.fit(2)
    assert seen == {True: [8, 8, 11, 11, 16, 8, 16, 16, 16], False: [16] * 9}


def test_both_loops_and_a_notebook_agree_on_the_photo_recipe(shapes):
    options = SMALL | {"recipe": "photo", "epochs": 3, "freeze_epochs": 1}
    learn = cardfast.learner(cardfast.dataloaders(shapes), "cnn", **options | {"epochs": 40})
    learn.fine_tune(3)
    runs = [cardfast.train(shapes, "cnn", loop=loop, report=False, **options) for loop in ("fastai", "plain")]
    assert {run.weights_sha256 for run in runs} == {cardfast.save_run(learn).weights_sha256}


def test_a_run_that_may_stop_early_stays_at_full_size(shapes):
    options = SMALL | {"recipe": "photo", "epochs": 2, "patience": 1}
    runs = [cardfast.train(shapes, "cnn", **options, **own) for own in ({}, {"first_scale": 1})]
    assert runs[0].recipe.first_scale < 1
    assert runs[0].weights_sha256 == runs[1].weights_sha256


def test_a_quarter_turn_does_not_squeeze_a_picture_along_the_wrong_side(on_black):
    picture = torch.ones(3, 64, 64)
    picture[1, :32] = picture[2, :, :32] = 0.3  # green grows downwards, and blue across
    recipe = Recipe(size=64, scene=1, turns=True, aspect=0.3)
    red, green, blue = augment(picture.expand(40, -1, -1, -1), recipe, torch.Generator().manual_seed(0)).unbind(1)
    places = torch.stack(torch.meshgrid(torch.arange(64.0), torch.arange(64.0), indexing="ij"), -1)

    def centre(weights):
        return (weights[..., None] * places).sum((1, 2)) / weights.sum((1, 2))[:, None]

    down, across = ((centre(colour) - centre(red)).norm(dim=1) for colour in (green, blue))
    assert (down > across).float().mean() > 0.9


def test_turns_train_on_every_quarter_turn_even_in_tiny_batches():
    image = torch.arange(4.0).view(1, 1, 2, 2)
    seen = [augment(image, Recipe(turns=True), torch.Generator(), step) for step in range(4)]
    assert all(torch.equal(own, image.rot90(turn, (2, 3))) for turn, own in enumerate(seen))


def test_turns_never_give_the_network_more_than_a_batch(shapes):
    sizes, network = [], torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, 3))
    network.register_forward_pre_hook(lambda layer, inputs: sizes.append(len(inputs[0])))
    for loop in ("fastai", "plain"):
        recipe, table = prepared(shapes, model="custom", turns=True, size=16, bs=8, epochs=1, loop=loop)
        run_loop(first_state(recipe, table, network), table)
    assert max(sizes) == 8


def test_a_model_of_one_size_cannot_grow(shapes):
    with pytest.raises(CardfastError, match="--first-scale 1"):
        cardfast.train(shapes, "mlp", first_scale=0.5)


def test_turns_give_one_answer_for_every_quarter_turn():
    images = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    single, turning = (
        build_classifier(Recipe(model="cnn", turns=turns), (3, 32, 32), 4).eval() for turns in (False, True)
    )
    views = [single.with_features(images.rot90(turn, (2, 3))) for turn in range(4)]
    for got, parts in zip(turning.with_features(images), zip(*views)):
        assert torch.allclose(got, sum(parts) / 4, atol=1e-6) and not torch.allclose(got, parts[0], atol=1e-6)
    heat, turned_heat = (heat_maps(turning, own)[1] for own in (images, images.rot90(1, (2, 3))))
    assert heat.any() and np.allclose(np.rot90(heat, 1, (1, 2)), turned_heat, atol=1e-3)
    assert torch.equal(single.train()(images), turning.train()(images))


@pytest.mark.parametrize("int8", [False, True])
def test_an_export_turns_too(shapes, int8):
    run = cardfast.train(shapes, "cnn", turns=True, epochs=12, report=False, **SMALL)
    predictor = cardfast.Predictor(cardfast.export(run, int8=int8).path)
    pixels = np.random.default_rng(0).integers(0, 255, (16, 16, 3), np.uint8)
    assert predictor.predict(pixels).confidence == pytest.approx(predictor.predict(np.rot90(pixels)).confidence, 1e-4)
