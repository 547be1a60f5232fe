import json
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torchvision import transforms
from torchvision.datasets import ImageFolder

import cardfast
from cardfast.plain import loop
from cardfast.recipe import AUGMENTATIONS, given_settings
from cardfast.training import device
from cardfast.training.chance import shuffled
from cardfast.training.defaults import Facts, complete
from pictures import make_folder


def one_of(*values):
    return st.sampled_from(values)


RECIPES = st.fixed_dictionaries(
    {
        "model": one_of("mlp", "cnn", "test_resnet", "test_efficientnet", "test_vit"),
        "hidden": one_of((), (12,), (12, 6)),
        "depth": one_of(1, 2),
        "downsample": one_of("pool", "early_pool", "stride"),
        "head": one_of("pool", "flatten", "conv"),
        "normalize": one_of("model", "data", "imagenet", "half", "none"),
        "turns": st.booleans(),
        "dropout": one_of(0, 0.3),
        "augment": one_of(*AUGMENTATIONS),
        "epochs": one_of(1, 3),
        "freeze_epochs": one_of(0, 1, 2),
        "bs": one_of(4, 7, 64),
        "accumulate": one_of(1, 2, 3),
        "optimizer": one_of("sgd", "adam", "adamw", "muon"),
        "lr": st.floats(1e-4, 0.05),
        "lr_mult": one_of(1, 7),
        "momentum": one_of(0, 0.9),
        "weight_decay": one_of(0, 0.1),
        "schedule": one_of("constant", "linear", "one_cycle"),
        "warmup": st.floats(0, 0.99),
        "clip": one_of(0, 0.1),
        "loss": one_of("cross_entropy", "binary"),
        "label_smoothing": one_of(0, 0.1),
        "patience": one_of(0, 1),
        "precision": one_of("float32", "bfloat16"),
        "seed": st.integers(0, 99),
    }
    | dict.fromkeys(
        (
            "batch_norm",
            "relu_logits",
            "zero_head",
            "keep_statistics",
            "drop_last",
            "decay_all",
            "class_weights",
            "grey",
        ),
        st.booleans(),
    )
)


@pytest.fixture(scope="module")
def lopsided(tmp_path_factory):
    folder = make_folder(tmp_path_factory.mktemp("two"), {"": 7}, ("a", "b"))
    return make_folder(folder, {"": 12}, ("a",))


@settings(max_examples=80)
@given(RECIPES)
def test_any_recipe_is_bit_identical(lopsided, recipe):
    fixed = {"size": 48, "channels": (4, 6), "pretrained": False, "device": "cpu"}
    whole = complete(given_settings(**fixed, **recipe), Facts(26, 24, False))  # which may hold idle settings
    with patch.object(device, "has_bfloat16", lambda _: True):
        result = cardfast.compare(lopsided, recipe=whole)
    assert result.identical, result
    assert result.steps and result.max_weight_difference == result.max_prediction_difference == 0


def test_a_pretrained_model_and_a_users_own(shapes):
    assert cardfast.compare(shapes, "test_resnet", size=32, epochs=1, freeze_epochs=1).identical
    own = nn.Sequential(nn.Flatten(), nn.Linear(1728, 8), nn.LayerNorm(8), nn.Dropout(), nn.Linear(8, 3))
    live = ImageFolder(shapes / "train", transforms.Compose([transforms.RandomRotation(9), transforms.ToTensor()]))
    assert cardfast.compare(shapes, own, epochs=1, freeze_epochs=1).identical
    assert cardfast.compare(live, own, epochs=2).identical


@pytest.mark.parametrize(("fault", "step"), [("eps", 1), ("skipped step", 3), ("shifted schedule", 1)])
def test_the_check_can_fail(shapes, cli, monkeypatch, fault, step):
    update, rates, calls = loop.update, loop.rates, []

    def faulty_update(weights, state, recipe, *rest, head):
        calls.append(1)
        if not (fault == "skipped step" and len(calls) == 6):
            update(weights, state, replace(recipe, eps=1e-5) if fault == "eps" else recipe, *rest, head=head)

    monkeypatch.setattr(loop, "update", faulty_update)
    if fault == "shifted schedule":
        monkeypatch.setattr(loop, "rates", lambda recipe, frozen, at, of: rates(recipe, frozen, at + 1, of + 1))
    done = cli("compare", shapes, "--model", "mlp", "--bs", 8, "--epochs", 1, "--json", "--plot", "curves.png")
    result = json.loads(done.out)
    assert done.status == 1 and not result["identical"] and result["max_weight_difference"] > 0
    assert result["first_step"] == step and result["first_tensor"].endswith(".weight") and f"step {step}" in done.err


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("sgd", lambda weights: torch.optim.SGD(weights, 0.01, momentum=0.9, weight_decay=0.01)),
        ("adam", lambda weights: torch.optim.Adam(weights, 0.01, weight_decay=0.01, fused=True)),
        ("adamw", lambda weights: torch.optim.AdamW(weights, 0.01, weight_decay=0.01, fused=True)),
    ],
)
def test_a_run_equals_a_loop_of_torchvision_and_torch_optim(shapes, name, make):
    options = {"hidden": (16,), "size": 12, "bs": 8, "epochs": 3, "optimizer": name, "lr": 0.01, "device": "cpu"}
    run = cardfast.train(shapes, "mlp", recipe="textbook", report=False, **options)

    data = ImageFolder(shapes / "train", transforms.Compose([transforms.Resize((12, 12)), transforms.ToTensor()]))
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(432, 16), nn.ReLU(), nn.Linear(16, 3))
    optimizer = make(model.parameters())
    for epoch in range(3):
        total = 0
        for inputs, labels in torch.utils.data.DataLoader(data, 8, sampler=shuffled(45, 0, epoch).tolist()):
            optimizer.zero_grad()
            (loss := nn.functional.cross_entropy(model(inputs), labels)).backward()
            optimizer.step()
            total += loss.item() * len(labels)
        assert run.history[epoch].train_loss == pytest.approx(total / 45)
    torch.testing.assert_close(cardfast.load_model(run).network.state_dict(), model.state_dict(), rtol=0, atol=0)
