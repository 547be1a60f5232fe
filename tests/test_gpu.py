"""What only a GPU can check. With one, every other test runs on it too."""

import numpy as np
import pytest
import torch
from fastai.callback.core import Callback
from fastai.callback.tracker import EarlyStoppingCallback

import cardfast
from cardfast.accelerate import cuda_graphs
from cardfast.workflows.subjects import trained_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
SMALL = {"size": 32, "bs": 8, "epochs": 2, "dropout": 0.2}


@pytest.fixture
def replays(monkeypatch):
    """A list that grows with each replay of a model."""
    calls, call = [], cuda_graphs._GraphedPasses.__call__
    monkeypatch.setattr(
        cuda_graphs._GraphedPasses, "__call__", lambda self, images: calls.append(1) or call(self, images)
    )
    return calls


@pytest.mark.parametrize("loop", ["fastai", "plain"])
@pytest.mark.parametrize(
    "options",
    [
        {"model": "mlp"},
        {"model": "cnn", "clip": 0.1, "precision": "float32", "schedule": "one_cycle"},
        {"model": "efficientnet_b0", "freeze_epochs": 1, "keep_statistics": False},
        {"model": "efficientnet_b0", "augment": "photo", "first_scale": 0.5, "turns": True},
    ],
)
def test_replay_and_held_pixels_change_no_bit(shapes, options, loop, replays, monkeypatch):
    def one_by_one(work, kept, fresh, shared):
        for row, own in zip(kept, fresh):
            work(*row, own, shared)

    quick = cardfast.train(shapes, loop=loop, report=False, **SMALL, **options)
    assert len(replays) >= 8
    for module in ("plain.loop", "fastai_loop.hardware"):
        monkeypatch.setattr(f"cardfast.{module}.can_be_graphed", lambda _: False)
    monkeypatch.setattr("cardfast.training.muon.for_each", one_by_one)
    monkeypatch.setattr("cardfast.training.loader.keep_on_gpu", lambda *_: None)
    assert cardfast.train(shapes, loop=loop, report=False, **SMALL, **options).weights_sha256 == quick.weights_sha256


def test_hooks_and_callbacks_see_every_step(shapes, replays):
    class Twice(Callback):
        def after_pred(self):
            self.learn.pred = self.learn.pred + self.learn.model(self.learn.xb[0].flip(3))

    learn, seen = cardfast.learner(cardfast.dataloaders(shapes, **SMALL), "cnn"), []
    learn.fine_tune(1, cbs=Twice())
    with learn.model.head.register_forward_hook(lambda *_: seen.append(1)):
        learn.fine_tune(1)
    own_loss, learn.loss_func = learn.loss_func, torch.nn.CrossEntropyLoss()
    learn.fine_tune(1)
    learn.loss_func = own_loss
    assert not replays and len(seen) == len(learn.dls.train) + len(learn.dls.valid)
    learn.fit_one_cycle(1, cbs=EarlyStoppingCallback())
    assert replays


def test_a_model_that_waits_for_the_gpu_is_not_recorded(replays):
    class Waits(torch.nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs) * inputs.max().item()

    forward = cuda_graphs.graphed(model := Waits(1, 1, bias=False).cuda())
    for number in (1.0, 2.0, 3.0):
        assert forward(torch.full((1, 1), number).cuda()).item() == pytest.approx(model.weight.item() * number**2)
    assert not replays


def test_a_gpu_evaluates_as_a_cpu_does(shapes):
    run = cardfast.train(shapes, "efficientnet_b0", report=False, **SMALL)
    on_cpu = trained_model(run, device="cpu").outputs("test")[0].numpy()
    assert np.abs(run.results()["test_logits"] - on_cpu).max() < 1e-4
