import gzip
import struct
import sys
from types import SimpleNamespace
from urllib.error import URLError
from urllib.request import urlretrieve

import numpy as np
import pytest
from torchvision import datasets

from pictures import contents, read


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CARDFAST_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/datasets"


def unreachable(*_, **__):
    raise URLError("unreachable")


def test_mnist_comes_through_torchvision(folder, tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 255, (30, 28, 28), np.uint8)
    (mirror := tmp_path / "mirror").mkdir()
    for prefix in ("train", "t10k"):
        images, labels = (
            struct.pack(">4i", 2051, 30, 28, 28) + pixels.tobytes(),
            struct.pack(">2i", 2049, 30) + bytes([0, 1, 7] * 10),
        )
        (mirror / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (mirror / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    monkeypatch.setattr(datasets.MNIST, "mirrors", [mirror.as_uri() + "/"])
    monkeypatch.setattr(datasets.MNIST, "resources", [(file.name, None) for file in mirror.iterdir()])
    monkeypatch.setattr(datasets.utils, "_get_redirect_url", lambda url, **_: url)
    monkeypatch.setattr(datasets.utils, "_urlretrieve", urlretrieve)
    images = read("mnist", validate_on_test=True)
    assert images.classes == ["0", "1", "7"] and (images.subset("test").pixels()[-1][..., 0] == pixels[-1]).all()


def test_cifar10_gets_its_class_names(folder, monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 255, (10, 32, 32, 3), np.uint8)
    stand_in = SimpleNamespace(data=pixels, targets=[0, 1] * 5, classes=["airplane", "bird"])
    monkeypatch.setattr(datasets, "CIFAR10", lambda *_, **__: stand_in)
    assert read("cifar10", validate_on_test=True).classes == ["airplane", "bird"]


def test_cards_come_through_kagglehub(folder, shapes, monkeypatch):
    monkeypatch.setitem(sys.modules, "kagglehub", SimpleNamespace(dataset_download=lambda name: str(shapes)))
    assert contents(read("cards")) == contents(read(shapes))
    monkeypatch.setitem(sys.modules, "kagglehub", SimpleNamespace(dataset_download=unreachable))
    assert contents(read("cards")) == contents(read(shapes))


@pytest.mark.parametrize("name", ["mnist", "cifar10", "cards"])
def test_a_failed_download_says_where_to_put_the_files(folder, cli, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "kagglehub", SimpleNamespace(dataset_download=unreachable))
    monkeypatch.setattr(datasets.MNIST, "download", unreachable)
    monkeypatch.setattr(datasets.CIFAR10, "download", unreachable)
    assert cli("train", name).refused("Could not download", str(folder))
