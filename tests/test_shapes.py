"""Squashing, padding and cropping, to any height and width."""

import numpy as np
import onnxruntime
import pytest
import torch
from fastai.vision.all import PILImage, RandomResizedCrop, Resize
from hypothesis import given, settings, strategies as st
from PIL import Image, ImageOps

import cardfast
from cardfast.augment.transforms import augment
from cardfast.data.decoding.pixels import Preprocessing, to_pixels
from cardfast.exporting.resize import resize_graph
from cardfast.training.loader import load_batch, training_batch
from pictures import picture, prepared, scene

WAYS = [("squash", "zeros"), ("crop", "zeros"), ("pad", "zeros"), ("pad", "border"), ("pad", "reflection")]


def folder_of(root, size, count=8):
    for kind in range(2):
        (root / str(kind)).mkdir(parents=True)
        for number in range(count):
            picture(kind, number, size).save(root / str(kind) / f"{number}.png")
    return root


@settings(max_examples=60)
@given(
    st.tuples(st.integers(8, 90), st.integers(8, 90)),
    st.tuples(st.integers(4, 24), st.integers(4, 24)),
    st.sampled_from(WAYS),
)
def test_fastai_and_the_graph_give_the_same_pixels(size, sides, way):
    image = scene(0).resize(size)
    preprocessing = Preprocessing(sides[0], width=sides[1], resize=way[0], pad_mode=way[1])
    ours = to_pixels(image, preprocessing)
    theirs = Resize(sides, way[0].replace("squash", "squish"), way[1])(PILImage(image), split_idx=1)
    assert np.array_equal(ours, np.asarray(theirs))

    session = onnxruntime.InferenceSession(resize_graph(preprocessing).SerializeToString())
    for pixels, tolerance in ((np.asarray(image), 1), (ours, 0)):
        [found] = session.run(None, {"pixels": pixels[None]})
        assert np.abs(found[0] - ours).max() <= tolerance


def test_a_long_strip_is_padded_in_little_memory():
    strip = Image.new("L", (200_000, 2), 255)
    assert to_pixels(strip, Preprocessing(32, resize="pad")).shape == (32, 32, 3)


@pytest.mark.parametrize(
    ("size", "chosen", "sides"),
    [
        ((520, 110), {}, (96, 480)),
        ((100, 400), {}, (448, 112)),
        ((200, 300), {}, (224, 224)),
        ((520, 110), {"size": 64}, (64, 64)),
        ((520, 110), {"size": "32x96"}, (32, 96)),
        ((520, 110), {"turns": True}, (224, 224)),
    ],
)
def test_long_pictures_get_their_own_shape(tmp_path, size, chosen, sides):
    recipe, table = prepared(folder_of(tmp_path, size), **chosen)
    assert recipe.sides == sides == table.pixels().shape[1:3]


@pytest.mark.parametrize("way", [WAYS[0], WAYS[1], WAYS[4]])
def test_a_shape_goes_through_both_loops_and_the_exports(tmp_path, cli, way):
    data = folder_of(tmp_path, (70, 40))
    options = ["--model", "cnn", "--channels", "4,8", "--epochs", 2, "--size", "12x36", "--augment", "strong"]
    options += ["--resize", way[0], *(["--pad-mode", way[1]] if way[0] == "pad" else [])]
    assert cli("compare", data, *options, "--json").json["identical"]
    assert cli("train", data, *options, "-o", "run", "--json").json["shape"] == [3, 12, 36]
    for format in ("onnx", "fastai"):
        assert cli("export", "run", "--format", format, "--json").json["max_probability_difference"] < 1e-4
    assert cardfast.plot_heat_maps("run").axes


def test_fastais_resizing_becomes_settings(tmp_path):
    data = folder_of(tmp_path, (70, 40))
    padded = cardfast.learner(cardfast.dataloaders(data, item_tfms=Resize((16, 20), "pad")), "cnn")
    assert Preprocessing.of(padded.recipe).sides == (16, 20) and padded.recipe.pad_mode == "reflection"
    assert padded.as_trained().origin.portable
    cropped = cardfast.learner(cardfast.dataloaders(data, item_tfms=RandomResizedCrop(16, min_scale=0.5)), "cnn")
    assert (cropped.recipe.crop, cropped.dls.one_batch()[0].shape[2:]) == (0.5, (16, 16))


def test_crops_keep_detail_that_the_models_size_has_lost(tmp_path):
    stripes = np.tile(np.array([0, 0, 255, 255], np.uint8), (64, 16))  # which blur to grey at 16 px
    for number in range(20):
        (tmp_path / str(number % 2)).mkdir(exist_ok=True)
        (scene(number) if number else Image.fromarray(stripes)).save(tmp_path / str(number % 2) / f"{number}.png")
    recipe, table = prepared(tmp_path, size=16, augment="none", crop=0.9, device="cpu")
    rows = np.zeros(32, int)
    assert load_batch(table, rows)[0][..., 2:-2].std() < 0.05
    images, _ = training_batch(table, rows, recipe, 0, 0, 1)
    assert images.shape[2:] == (16, 16) and images[..., 2:-2].std() > 0.1


def test_turning_a_wide_image_keeps_a_circle_round():
    down, across = torch.meshgrid(torch.arange(40) - 19.5, torch.arange(160) - 79.5, indexing="ij")
    disc = (down.hypot(across) < 15).float().expand(8, 1, -1, -1)
    turned = augment(disc, cardfast.Recipe(rotate=90), torch.Generator().manual_seed(0))
    assert (turned - disc).abs().mean() < 0.01


@pytest.mark.parametrize("resize", ["pad", "crop"])
def test_twins_are_found_whatever_the_shape(tmp_path, resize):
    for kind in range(2):
        for split in ("train", "test"):
            (tmp_path / split / str(kind)).mkdir(parents=True)
        for number in range(6):
            scene(10 * kind + number).resize((150, 90)).save(tmp_path / "train" / str(kind) / f"{number}.png")
        ImageOps.mirror(scene(10 * kind)).save(tmp_path / "test" / str(kind) / "stretched.png")
        scene(100 + kind).save(tmp_path / "test" / str(kind) / "new.png")
    run = cardfast.train(tmp_path, "mlp", size=(16, 32), resize=resize, epochs=1, report=False)
    assert cardfast.evaluate(run).exposure.trained.sum() + cardfast.evaluate(run).exposure.validated.sum() == 2
