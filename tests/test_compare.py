import json
from dataclasses import asdict, replace
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, reject, settings, strategies as st
from PIL import Image
from torch import nn
from torchvision import transforms
from torchvision.datasets import ImageFolder

import cardfast
from cardfast import Recipe
from cardfast.errors import Diverged
from cardfast.plain import loop
from cardfast.recipe.choices import recipe_names
from cardfast.recipe.settings import AUGMENTATIONS, READING
from cardfast.training import device, loader, optimizer
from pictures import make_folder, picture


def one_of(*values):
    return st.sampled_from(values)


SWITCHES = [name for name, default in asdict(Recipe()).items() if isinstance(default, bool)]
SETTINGS = dict.fromkeys(SWITCHES, st.booleans()) | {
    "model": one_of("mlp", "cnn", "test_resnet", "test_efficientnet", "test_vit"),
    "epochs": one_of(1, 3),
    "size": one_of(32, 48),
    "width": one_of(0, 0, 64),
    "resize": one_of("squash", "pad", "crop"),
    "pad_mode": one_of("zeros", "reflection"),
    "decoder": one_of("cardfast", "pillow"),
    "bs": one_of(4, 7, 64),
    "lr": st.floats(1e-4, 0.05),
    "augment": one_of(*AUGMENTATIONS),
    "seed": st.integers(0, 99),
    "valid_share": one_of(0.2, 0.4),
    "background": one_of(0, 128),
    "bits": one_of(12, 16),
    "normalize": one_of("model", "data", "imagenet", "half", "none"),
    # `None` leaves a part as `augment` sets it.
    "shift": one_of(None, 0.1),
    "rotate": one_of(None, 20),
    "zoom": one_of(None, 0.2),
    "crop": one_of(None, 0.3),
    "jitter": one_of(None, 0.5),
    "scene": one_of(None, None, 0.5),
    "aspect": one_of(0.5, 2),
    "first_scale": one_of(1, 0.5),
    "find": one_of(*[False] * 7, True),
    "freeze_epochs": one_of(0, 1, 2),
    "lr_mult": one_of(1, 7),
    "fixed_stride": one_of(0, 4, 8),
    "hidden": one_of((), (12,), (12, 6)),
    "channels": one_of((4,), (4, 6)),
    "depth": one_of(1, 2),
    "downsample": one_of("pool", "early_pool", "stride"),
    "head": one_of("pool", "flatten", "conv"),
    "dropout": one_of(0, 0.3),
    "loss": one_of("cross_entropy", "binary", "multi_label"),
    "label_smoothing": one_of(0, 0.1),
    "optimizer": one_of("sgd", "adam", "adamw", "muon"),
    "momentum": one_of(0, 0.9),
    "beta2": one_of(0.9, 0.999),
    "eps": one_of(1e-8, 1e-3),
    "weight_decay": one_of(0, 0.1),
    "clip": one_of(0, 0.1),
    "accumulate": one_of(1, 2, 3),
    "schedule": one_of("constant", "linear", "one_cycle"),
    "warmup": st.floats(0, 0.99),
    "div": one_of(5, 50),
    "patience": one_of(0, 1),
    "precision": one_of("float32", "bfloat16"),
}


def test_the_property_covers_every_setting_that_reaches_a_loop():
    in_test_method = {"tuned_blocks", "token_dropout", "max_mb"}
    assert asdict(Recipe()).keys() - SETTINGS.keys() == {*READING, *in_test_method, "loop", "device", "folds"}


@pytest.fixture(scope="module")
def lopsided(tmp_path_factory):
    folder = make_folder(tmp_path_factory.mktemp("two"), {"train": 7, "test": 3}, ("a", "b"))
    return make_folder(folder, {"train": 12}, ("a",))


@settings(max_examples=80)
@given(st.fixed_dictionaries(SETTINGS))
def test_any_recipe_is_bit_identical(lopsided, drawn):
    takes_any_size = drawn["model"] in ("test_resnet", "test_efficientnet", "cnn") and drawn["head"] != "flatten"
    first_scale = drawn["first_scale"] if takes_any_size else 1
    pretrained = drawn["pretrained"] and drawn["model"] == "test_resnet"  # one small download
    drawn = drawn | {"class_weights": drawn["class_weights"] and drawn["loss"] != "multi_label"}
    if drawn["find"]:
        drawn |= {"width": 0, "resize": "squash", "scene": 0}
    drawn["turns"] &= not drawn["width"]
    chosen = Recipe(**drawn | {"device": "cpu", "refit": False, "first_scale": first_scale, "pretrained": pretrained})
    with patch.object(device, "has_bfloat16", lambda _: True):
        try:
            result = cardfast.compare(lopsided, recipe=Recipe(**asdict(chosen)))  # a whole one may hold idle settings
        except Diverged:
            reject()
    assert result.identical, result
    assert result.steps and result.max_weight_difference == result.max_prediction_difference == 0


@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_grey_images_take_imagenets_normalization(shapes, model):
    assert cardfast.compare(shapes, model, grey=True, normalize="imagenet", epochs=1).identical


def test_a_pretrained_model_and_a_users_own(shapes):
    assert cardfast.compare(shapes, "test_resnet", size=32, epochs=1, freeze_epochs=1).identical
    own = nn.Sequential(nn.Flatten(), nn.Linear(1728, 8), nn.LayerNorm(8), nn.Dropout(), nn.Linear(8, 3))
    live = ImageFolder(shapes / "train", transforms.Compose([transforms.RandomRotation(9), transforms.ToTensor()]))
    assert cardfast.compare(shapes, own, epochs=1, freeze_epochs=1).identical
    assert cardfast.compare(live, own, epochs=2).identical


@pytest.mark.parametrize(("fault", "step"), [("eps", 1), ("skipped step", 3), ("shifted schedule", 1)])
def test_a_fault_in_the_plain_loop_is_found(shapes, cli, monkeypatch, fault, step):
    class Faulty(loop.RecipeScheduler):
        def get_lr(self):
            if fault == "eps":
                self.optimizer.recipe = replace(self.recipe, eps=1e-5)
            return [0.0, 0.0] if fault == "skipped step" and self.last_epoch == 2 else super().get_lr()

        def _batch(self):
            return super()._batch() + (fault == "shifted schedule")

    monkeypatch.setattr(loop, "RecipeScheduler", Faulty)
    done = cli("compare", shapes, "--model", "mlp", "--bs", 8, "--epochs", 1, "--json", "--plot", "curves.png")
    result = json.loads(done.out)
    assert done.status == 1 and not result["identical"] and result["max_weight_difference"] > 0
    assert result["first_step"] == step and result["first_tensor"].endswith(".weight") and f"step {step}" in done.err
    assert result["differing_loop"] == "plain"


@pytest.mark.parametrize("name", [name for name in recipe_names() if name.startswith(("mnist", "cifar10", "cards"))])
def test_each_classic_recipe_equals_the_reference_loop(shapes, name):
    small = {"size": 32, "pretrained": False} if name == "cards-tutorial" else {}
    result = cardfast.compare(shapes, recipe=name, epochs=2, bs=11, device="cpu", **small)
    assert list(result.seconds) == ["fastai", "plain", "reference"] and result.identical, result


@pytest.mark.parametrize("shared", ["pixels", "loss", "update"])
def test_the_reference_loop_finds_a_fault_that_the_others_share(shapes, monkeypatch, shared):
    adam, losses = optimizer.adam, loop.Loss.forward
    if shared == "pixels":
        monkeypatch.setattr(loader, "as_floats", lambda pixels: pixels / 256)
    elif shared == "loss":
        monkeypatch.setattr(loop.Loss, "forward", lambda self, logits, labels: losses(self, logits / 2, labels))
    else:
        monkeypatch.setattr(optimizer, "adam", lambda *given, **named: adam(*given, **named | {"beta1": 0.8}))
    result = cardfast.compare(shapes, "mlp", recipe="textbook", epochs=1, bs=8)
    assert result.differing_loop == "reference" and result.max_loss_difference == 0 < result.max_weight_difference


def test_the_reference_loop_says_what_it_cannot_express(shapes, tmp_path):
    assert "cannot express muon" in repr(cardfast.compare(shapes, "cnn", epochs=1))
    exif = Image.Exif()
    exif[274] = 6
    picture().save(make_folder(tmp_path, {"train": 3, "valid": 3}) / "train/bar/turned.jpg", exif=exif)
    result = cardfast.compare(tmp_path, "mlp", recipe="textbook", epochs=1)
    assert result.identical and "turned.jpg" in result.reference_skipped


def test_the_plain_loop_steps_a_real_optimizer_and_scheduler(shapes):
    from torch.optim.optimizer import register_optimizer_step_post_hook

    stepped = []
    with register_optimizer_step_post_hook(lambda optimizer, *_: stepped.append(optimizer.param_groups[1]["lr"])):
        cardfast.train(shapes, "mlp", loop="plain", bs=9, epochs=1, lr=1, warmup=0.5, report=False)
    assert stepped == pytest.approx([0.2, 0.6, 1, 0.6, 0.2])
    assert issubclass(loop.RecipeScheduler, torch.optim.lr_scheduler.LRScheduler)
