"""The `photo` recipe: find the object, then look again."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from PIL import Image

import cardfast
from cardfast.augment.poses import MARGIN, Dice, anywhere
from cardfast.augment.scenes import placed
from cardfast.exporting.torch_predictor import TorchPredictor
from cardfast.models.finder import cut_out
from cardfast.models.outlines import as_axes, as_numbers, bounding_box
from cardfast.workflows.subjects import trained_model
from pictures import make_folder, picture


@given(st.integers(0, 10**6), st.floats(0.1, 10))
def test_an_outline_survives_its_numbers(seed, aspect):
    dice = Dice(torch.zeros(50, 1, 1, 1), torch.Generator().manual_seed(seed))
    flat = torch.zeros(50, 1, 1)
    corners = anywhere(dice, aspect, 0.2)._replace(slant_x=flat, slant_y=flat).corners()
    again = torch.tensor([[-1.0, -1, 1], [1, -1, 1], [1, 1, 1], [-1, 1, 1]]) @ as_axes(as_numbers(corners))
    either_way_up = torch.minimum(*((again - corners.roll(by, 1)).abs().amax((1, 2)) for by in (0, 2)))
    assert either_way_up.max() < 1e-4


def test_a_poses_corners_are_where_its_picture_is_drawn():
    white = torch.ones(20, 1, 96, 96)
    dice = Dice(white, torch.Generator().manual_seed(0))
    pose = anywhere(dice, 0.7, 0.3)
    pose = pose._replace(x=pose.x / 9, y=pose.y / 9, width=pose.width / 2, height=pose.height / 2)
    scenes, axes = placed(white, pose, torch.zeros_like(white), dice), as_axes(as_numbers(pose.corners()))
    assert cut_out(scenes, axes / torch.tensor([[1.3], [1.3], [1]]), 24).mean() > 0.97
    assert cut_out(scenes, axes, 24).mean() == pytest.approx(1 / MARGIN**2, abs=0.12)
    for scene, box in zip(scenes, bounding_box(axes)):
        drawn = Image.fromarray(scene[0].numpy() > 0.5).getbbox()
        assert np.array(drawn) / 96 == pytest.approx(box.numpy(), abs=0.07)


def photo_of(kind, left, top):
    photo = Image.new("RGB", (400, 300), (90, 110, 80))
    photo.paste(picture(kind, seed=99, size=(130, 130)), (left, top))
    return photo


@pytest.fixture(scope="module")
def finding(tmp_path_factory):
    data = make_folder(tmp_path_factory.mktemp("crops"), {"train": 64, "valid": 12})
    options = {"recipe": "photo", "size": 64, "channels": (8, 16, 32), "aspect": 1, "epochs": 30, "bs": 32}
    return cardfast.train(data, "cnn", precision="float32", out=tmp_path_factory.mktemp("run"), **options)


def test_it_finds_the_object_and_exports_the_box(finding, cli):
    path = cardfast.export(finding).path
    for kind, (left, top) in enumerate([(30, 20), (240, 150), (50, 150)]):
        photo_of(kind, left, top).save("photo.png")
        answer = json.loads(cli("predict", path, "photo.png", "--json", "--plot", "box.png").out)
        assert answer["box"] == pytest.approx(cardfast.predict(finding, "photo.png").box, abs=1e-3)
        centre = np.reshape(answer["box"], (2, 2)).mean(0)
        assert centre == pytest.approx([(left + 65) / 400, (top + 65) / 300], abs=0.15)  # on the object
    assert cardfast.evaluate(finding).accuracy == cardfast.evaluate(path).accuracy > 0.8

    assert not cardfast.predict(path, Image.new("RGB", (400, 300), (90, 110, 80))).sure
    plot = cardfast.plot_predictions(finding, count=1)
    assert len(plot.axes[0].patches) == 2  # the frame and the box
    assert cardfast.plot_heat_maps(finding, count=2).axes and cardfast.plot_batch(finding).axes


def test_an_answer_without_an_object_is_not_sure(finding):
    trained = trained_model(finding)
    tight = trained.images.subset("valid").read_file
    crop = next(tight(row) for row in range(36) if TorchPredictor(trained).predict(tight(row)).sure)
    trained.model.finder.head.bias.data[0] = -100
    answer = TorchPredictor(trained).predict(crop)
    assert (answer.sure, answer.box, answer.reason) == (False, None, "no object found")


def test_a_stored_run_with_scenes_and_turns_needs_no_finder(shapes):
    run = cardfast.train(shapes, "cnn", augment="photo", turns=True, size=16, epochs=1, report=False)
    stored = json.loads((run.path / "run.json").read_text())
    del stored["recipe"]["find"], stored["recipe"]["aspect"]
    (run.path / "run.json").write_text(json.dumps(stored))
    assert cardfast.predict(run.path, picture(0)).box is None


def test_scenes_take_the_shape_of_oblong_crops(tmp_path):
    for kind in range(2):
        (tmp_path / str(kind)).mkdir()
        for seed in range(5):
            picture(kind, seed, size=(90, 30)).save(tmp_path / str(kind) / f"{seed}.png")
    recipe = cardfast.train(tmp_path, "cnn", find=True, epochs=1, report=False).recipe
    assert (recipe.aspect, recipe.width) == (3, 0)


def test_many_doubts_point_to_the_recipe(onnx_file, shapes, capsys):
    cardfast.predict(onnx_file, shapes / "test")
    assert "photo" not in capsys.readouterr().err
    cardfast.predict(onnx_file, list(np.random.default_rng(0).integers(0, 256, (4, 20, 20, 3), np.uint8)))
    assert "--recipe photo" in capsys.readouterr().err


@pytest.mark.parametrize("options", [["--resize", "pad"], ["--scene", 0.5], ["--size", "16x32"]])
def test_what_a_finder_cannot_do_is_refused(shapes, cli, options):
    assert cli("train", shapes, "--model", "cnn", "--find", *options).refused()
