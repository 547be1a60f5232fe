"""Used from Python, cardfast leaves the process as it found it."""

import gc
import os
import random
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
import torch
from fastai.callback.core import Callback
from PIL import Image
from torchvision import datasets, transforms

import cardfast

SMALL = {"channels": (4,), "dropout": 0.2, "epochs": 1}


def process_state():
    cudnn = torch.backends.cudnn
    return {
        "garbage collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "cuDNN": (cudnn.allow_tf32, cudnn.deterministic, cudnn.benchmark),
        "torch": (torch.are_deterministic_algorithms_enabled(), torch.get_num_threads(), torch.is_grad_enabled()),
        "torch's generator": torch.get_rng_state().tolist(),
        "NumPy's generator": (np.random.get_state()[1].tolist(), np.random.get_state()[2]),
        "Python's generator": random.getstate(),
        "Pillow": Image.MAX_IMAGE_PIXELS,
    }


def stop(_):
    raise KeyboardInterrupt


def in_a_notebook(shapes, run):
    learn = cardfast.learner(cardfast.dataloaders(shapes), "cnn", **SMALL)
    learn.fine_tune(1)
    learn.fit_one_cycle(1)
    with suppress(KeyboardInterrupt):
        learn.fine_tune(1, cbs=Callback(after_step=stop))
    cardfast.save_run(learn)


def from_a_dataset(shapes, run):
    steps = transforms.Compose([transforms.RandomRotation(9), transforms.ToTensor()])
    cardfast.train(datasets.ImageFolder(shapes / "train", steps), "cnn", **SMALL)


def refused(shapes, run):
    with pytest.raises(cardfast.CardfastError):
        cardfast.train(shapes, "mlp", optimizer="sgd", lr=1e30, batch_norm=False, bs=4)


USES = {
    "fastai loop": lambda shapes, run: cardfast.train(shapes, "cnn", **SMALL),
    "plain loop": lambda shapes, run: cardfast.train(shapes, "test_resnet", size=32, loop="plain", report=False),
    "compare": lambda shapes, run: cardfast.compare(shapes, recipe="mnist-cnn", epochs=1),
    "evaluate": lambda shapes, run: (
        cardfast.evaluate(run),
        cardfast.predict(run, shapes),
        cardfast.audit(shapes, run),
    ),
    "export": lambda shapes, run: (cardfast.export(run, "a.onnx"), cardfast.export(run, "a.pkl", format="fastai")),
    "load": lambda shapes, run: (cardfast.load_run(run), cardfast.load_model(run), cardfast.plot_batch(run)),
    "notebook": in_a_notebook,
    "dataset": from_a_dataset,
    "refused": refused,
}


@pytest.mark.parametrize("use", USES)
def test_the_process_is_left_as_it_was(shapes, run, use):
    before = process_state()
    USES[use](shapes, run)
    assert [part for part, state in process_state().items() if state != before[part]] == []


def test_a_paused_garbage_collector_stays_paused(shapes):
    gc.disable()
    try:
        cardfast.train(shapes, "mlp", epochs=1, report=False)
        assert not gc.isenabled()
    finally:
        gc.enable()


RETURNS_MEMORY = """
import ctypes, sys, cardfast
cardfast.train(sys.argv[1], "mlp", epochs=1, loop="plain", report=False)

class Usage(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "arena a b mappings mapped c d e f g".split()]

libc = ctypes.CDLL(None)
libc.mallinfo2.restype = Usage
before = libc.mallinfo2().mapped
block = bytearray(2**28)
print(libc.mallinfo2().mapped - before >= 2**28)
"""


@pytest.mark.skipif("CS_GNU_LIBC_VERSION" not in getattr(os, "confstr_names", {}), reason="needs glibc")
def test_the_allocator_still_maps_large_blocks(shapes):
    done = subprocess.run([sys.executable, "-c", RETURNS_MEMORY, shapes], capture_output=True, text=True)
    assert done.stdout.strip() == "True", done.stderr


def test_the_command_ends_with_nothing_from_its_libraries(shapes):
    options = ["--model", "test_resnet", "--no-pretrained", "--size", "32", "--epochs", "1", "--no-report"]
    done = subprocess.run([sys.executable, "-m", "cardfast", "train", shapes, *options], capture_output=True, text=True)
    assert done.returncode == 0 and "Epoch 1/1" in done.stderr and "leaked" not in done.stderr
