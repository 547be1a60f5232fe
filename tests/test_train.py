import copy
import json
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn

import cardfast
from cardfast import CardfastError, Recipe
from cardfast.accelerate.batch_norm import BatchNormAct2d
from cardfast.accelerate.layers import DepthwiseConv2d, use_quick_layers
from cardfast.augment.transforms import augment
from cardfast.models.backbones import backbone
from cardfast.models.building import build_classifier
from cardfast.recipe.settings import AUGMENTATIONS
from cardfast.training import device
from cardfast.training.start import accelerated
from pictures import CLASSES, make_folder

QUICK = ("--model", "mlp", "--hidden", "16", "--epochs", 2, "--no-report")
MODULE = """from torch import nn
class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.out, self.conv = nn.Linear(4 * 22 * 22, classes), nn.Conv2d(3, 4, 3)
    def forward(self, x):
        print("chatter")
        return self.out(self.conv(x).view(len(x), -1))
"""


def test_json_and_the_run_folder(shapes, cli):
    result = cli("train", shapes, *QUICK, "--json").json
    assert result["classes"] == list(CLASSES) and result["counts"] == {"train": 45, "valid": 15, "test": 15}
    assert result["skipped"] == [] and len(result["history"]) == 2
    assert {"train_loss", "valid_loss", "valid_accuracy", "seconds"} <= set(result["history"][0])
    again = cli("train", shapes, "--recipe", f"{result['run']}/recipe.toml", "--no-report", "--json").json
    assert again["run"] != result["run"] and again["weights_sha256"] == result["weights_sha256"]
    assert cli("train", shapes, *QUICK, "--seed", 1, "--json").json["weights_sha256"] != result["weights_sha256"]
    assert cli("train", shapes, *QUICK, "--out", result["run"]).refused("never overwrites")


def test_it_learns(run):
    assert cardfast.evaluate(run).accuracy > 0.9


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--epoch", 1], "--epoch"),
        (["--lr", -1], "lr"),
        (["--model", "efficentnet_b0"], "efficientnet_b0"),
        (["--model", "missing.py:Net"], "missing.py"),
        (["--recipe", "nope"], "mnist-mlp"),
        (["--model", "mlp", "--device", "gpu9"], "gpu9"),
        (["--model", "mlp", "--loss", "binary"], "two classes"),
        (["--model", "mlp", "--bs", 1], "--bs"),
    ],
)
def test_bad_options(shapes, cli, arguments, named):
    assert cli("train", shapes, *arguments).refused(named)


@pytest.mark.parametrize(
    "arguments", [["--help"], ["train", "nowhere"], ["train", "digits", "--bs", "0"], ["eval", "x"]]
)
def test_help_and_mistakes_import_no_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "cardfast", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == (0 if arguments == ["--help"] else 2) and " torch" not in done.stderr


@pytest.mark.parametrize("loop", ["fastai", "plain"])
@pytest.mark.parametrize("bs", [7, 44, 500])
def test_odd_batches_train_on_every_image(shapes, loop, bs):
    def watch(layer, inputs):
        if layer.training:
            shown.update(
                (image * 255).round().byte().permute(1, 2, 0).numpy(force=True).tobytes() for image in inputs[0]
            )

    shown = Counter()
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 24 * 24, 8), nn.BatchNorm1d(8), nn.Linear(8, 3))
    network.register_forward_pre_hook(watch)
    cardfast.train(shapes, network, bs=bs, epochs=2, normalize="none", loop=loop, report=False)
    assert shown == {Image.open(path).tobytes(): 2 for path in shapes.glob("train/*/*")}


@pytest.mark.parametrize("loop", ["fastai", "plain"])
def test_a_nan_stops_the_run(shapes, cli, loop):
    wild = ("--optimizer", "sgd", "--lr", 1e30, "--no-batch-norm", "--bs", 4, "--loop", loop, "--out", "run")
    assert cli("train", shapes, *QUICK, *wild).refused("The loss became", "--lr")
    assert cli("export", "run").refused("did not finish", "lower --lr")
    assert cli("resume", "run").refused("cannot go on", "lower --lr")


def test_overfit(shapes):
    run = cardfast.train(shapes, "mlp", overfit=True, report=False)
    assert run.counts == {"train": 16, "valid": 16} and run.history[-1].valid_loss < 0.02


@pytest.mark.parametrize("loop", ["fastai", "plain"])
def test_early_stopping_restores_the_best(shapes, loop):
    wild = {"lr": 0.3, "schedule": "constant", "label_smoothing": 0, "batch_norm": False}
    run = cardfast.train(shapes, "mlp", epochs=40, patience=2, loop=loop, report=False, **wild)
    losses = [epoch.valid_loss for epoch in run.history]
    assert len(losses) < 40 and np.argmin(losses) == len(losses) - 3
    assert cardfast.load_run(run).validate()[0] == pytest.approx(min(losses), abs=1e-5)


def test_accumulation_equals_a_larger_batch(shapes):
    still = {"augment": "none", "batch_norm": False, "optimizer": "sgd", "schedule": "constant", "precision": "float32"}
    small, large = (
        cardfast.load_model(cardfast.train(shapes, "mlp", epochs=2, report=False, **still, **own))
        for own in ({"bs": 8, "accumulate": 4}, {"bs": 32})
    )
    torch.testing.assert_close(small.state_dict(), large.state_dict())


def test_a_users_module_is_named_again(shapes, cli, tmp_path):
    (tmp_path / "net.py").write_text(MODULE)
    model = ("--model", f"{tmp_path}/net.py:Net")
    run = cli("train", shapes, *model, "--epochs", 3, "--no-report", "--json").json["run"]
    assert cli("eval", run).refused("holds no code", "--model")
    assert cli("eval", run, *model, "--json").json["total"] == 15
    with pytest.raises(CardfastError, match="not the one"):
        cardfast.load_model(run, nn.Sequential(nn.Flatten(), nn.Linear(3 * 24 * 24, 3)))
    with pytest.raises(CardfastError, match="each of the 3 classes"):
        cardfast.train(shapes, nn.Sequential(nn.Flatten(), nn.Linear(3 * 24 * 24, 10)))


def test_pretrained_weights_and_their_normalisation(shapes):
    run = cardfast.train(shapes, "test_resnet", size=32, epochs=1, report=False)
    ours, published = cardfast.load_model(run), timm.create_model("test_resnet", pretrained=True)
    assert ours.mean.flatten().tolist() == pytest.approx(published.pretrained_cfg["mean"])
    torch.testing.assert_close(ours.network.layer1.state_dict(), published.layer1.state_dict(), rtol=0, atol=0)
    assert not torch.equal(ours.network.layer4[0].conv1.weight, published.layer4[0].conv1.weight)


def test_a_failed_download_is_an_error(shapes, cli, monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError("unreachable")

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", unreachable)
    assert cli("train", shapes, "--model", "test_resnet").refused("pretrained weights", "unreachable")


@pytest.mark.parametrize(
    "name", ["efficientnet_b0", "resnet18", "convnext_atto", "vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"]
)
def test_families_of_backbones(name):
    model = build_classifier(Recipe(model=name, size=64, fixed_stride=8, precision="float32"), (1, 64, 64), 5).train()
    model(torch.rand(2, 1, 64, 64)).square().sum().backward()
    body, head = model.parameter_groups()
    assert len(head[0]) == 5 and all(weight.grad is not None for weight in body + head)
    assert bool(model.fixed_parameters) != name.startswith("vit")


def test_fast_depthwise_gradients_equal_pytorchs():
    layer, inputs, found = nn.Conv2d(16, 16, 5, 2, 2, groups=16), torch.randn(4, 16, 9, 9, requires_grad=True), []
    for fast in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=fast):
            found.append(torch.autograd.grad(layer(inputs).float().square().sum(), [inputs, *layer.parameters()]))
        use_quick_layers(layer)
    assert type(layer) is DepthwiseConv2d and all((a - b).norm() < 0.02 * a.norm() for a, b in zip(*found))


@pytest.mark.parametrize("learns_statistics", [True, False])
@pytest.mark.parametrize("batch", [4, 3])
def test_quick_float32_layers_learn_as_timms_own(learns_statistics, batch):
    torch.manual_seed(0)
    blocks = timm.create_model("mobilenetv3_large_100").blocks[2].to(memory_format=torch.channels_last)
    images = (torch.randn(batch, 24, 14, 10) + 1).contiguous(memory_format=torch.channels_last).requires_grad_()
    for name, buffer in blocks.named_buffers():
        buffer.add_(torch.rand_like(buffer) if "running" in name else 0)
    for layer in blocks.modules():
        layer.training = learns_statistics or not isinstance(layer, nn.BatchNorm2d)
    quick, direction, found = copy.deepcopy(blocks), torch.randn(batch, 40, 7, 5), []
    use_quick_layers(quick)
    for network in (blocks, quick):
        gradients = torch.autograd.grad(network(images), [images, *network.parameters()], direction)
        found.append([*gradients, *network.buffers()])
    assert {BatchNormAct2d, DepthwiseConv2d} <= set(map(type, quick.modules()))
    torch.testing.assert_close(*found, atol=2e-3, rtol=1e-3)


def test_a_tuned_backbone_trains_as_timms_own():
    ours = backbone(Recipe(model="mobilenetv3_large_100"), 3, download=False)
    use_quick_layers(ours)
    theirs, images = timm.create_model("mobilenetv3_large_100", num_classes=3), torch.randn(4, 3, 64, 64)
    theirs.load_state_dict(ours.state_dict())
    torch.testing.assert_close(ours.double()(images.double()), theirs.double()(images.double()))
    layers, called = [layer for layer in ours.modules() if isinstance(layer, nn.Conv2d)], []
    for layer in layers:
        layer.register_forward_hook(lambda layer, *_: called.append(layer))
    ours(images.double())
    assert called == layers


@pytest.mark.parametrize(
    ("name", "where", "channels_last"),
    [
        ("cnn", "cuda", True),
        ("mlp", "cpu", False),
        ("cnn", "mps", False),
        ("efficientnet_b0", "cpu", True),
        ("efficientnet_b0", "cuda", False),
    ],
)
def test_the_layout_follows_the_model_and_the_device(name, where, channels_last, monkeypatch):
    model = build_classifier(Recipe(model=name), (3, 32, 32), 2)
    monkeypatch.setattr(model, "to", lambda _, memory_format: memory_format)
    assert (accelerated(model, Recipe(model=name), where) == torch.channels_last) == channels_last


@pytest.mark.parametrize("asked", ["auto", "bfloat16", "float32"])
@pytest.mark.parametrize("is_able", [False, True])
def test_precision_follows_the_processor(monkeypatch, asked, is_able):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": is_able}, raising=False)
    expected = "bfloat16" if is_able and asked != "float32" else "float32"
    assert device.with_device(Recipe(device="cpu", precision=asked)).precision == expected


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_augmentations(name):
    images = torch.rand(8, 3, 20, 20, generator=torch.Generator().manual_seed(0))
    before, after = images.clone(), augment(images, Recipe(augment=name), torch.Generator())
    assert after.shape == images.shape and after.min() >= 0 and after.max() <= 1
    assert torch.equal(images, before) and torch.equal(after, before) == (name == "none")


def test_going_on_from_a_run_appends_classes(run, tmp_path, cli):
    data = make_folder(tmp_path / "more", {"train": 20}, (*CLASSES, "apple"))
    result = cli("train", data, "--from", run.path, "--epochs", 1, "--lr", 1e-9, "--no-report", "--json").json
    assert result["classes"] == [*CLASSES, "apple"]
    old, new = (cardfast.load_model(own).head.weight for own in (run, result["run"]))
    torch.testing.assert_close(new[:3], old)
    with open(f"{result['run']}/split.json") as file:
        validated_on = {digest for _, _, digest, _ in json.load(file)["valid"]}
    assert len(validated_on) == 16 and not validated_on & set(run.trained_on())


def test_training_works_without_the_speed_tricks(shapes, monkeypatch):
    options = {
        "pretrained": False,
        "size": 32,
        "epochs": 1,
        "optimizer": "sgd",
        "precision": "float32",
        "report": False,
    }
    quick = cardfast.train(shapes, "mobilenetv3_small_050", **options)
    monkeypatch.setattr("cardfast.training.start.use_quick_layers", lambda _: None)
    monkeypatch.setattr("cardfast.training.start.prefers_channels_last", lambda *_: False)
    monkeypatch.setattr("cardfast.training.process.reusing_memory", nullcontext)
    slow = cardfast.train(shapes, "mobilenetv3_small_050", **options)
    torch.testing.assert_close(*(cardfast.load_model(run).state_dict() for run in (quick, slow)), atol=1e-3, rtol=1e-2)


@pytest.mark.parametrize(
    ("architecture", "model", "layout"),
    [
        ("x86_64", "mobilenetv3_small_050", "channels_last"),
        ("arm64", "mobilenetv3_small_050", "contiguous_format"),
        ("arm64", "cnn", "channels_last"),
    ],
)
def test_depthwise_layers_keep_the_ordinary_layout_on_arm(architecture, model, layout, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: architecture)
    recipe = Recipe(model=model)
    assert accelerated(build_classifier(recipe, (3, 32, 32), 2), recipe, "cpu").memory_format == getattr(torch, layout)
