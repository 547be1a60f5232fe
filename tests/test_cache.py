import mmap
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies as st

from cardfast.data.decoding import cache
from cardfast.data.decoding.pixels import Preprocessing, to_pixels
from cardfast.data.sources.scan import with_files
from cardfast.data.sources.tree import Tree
from cardfast.data.table import ImageTable, Row
from pictures import contents, encoded, make_folder, picture, put, read


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CARDFAST_CACHE", str(tmp_path / "cache"))
    return lambda: list((tmp_path / "cache/pixels").glob("*.pixels"))


@given(st.lists(st.tuples(st.integers(0, 4), st.none() | st.integers(0, 3)), min_size=1, max_size=8))
def test_the_cache_follows_any_edits(edits):
    with tempfile.TemporaryDirectory() as folder:
        tree, preprocessing = Tree(put(Path(folder), "kept.png")), Preprocessing(8)
        for moment, (number, kind) in enumerate(edits):
            file = tree.root / f"{number}.bmp"
            file.unlink(missing_ok=True)
            if kind is not None:
                file.write_bytes(encoded(picture(kind), "BMP"))  # always the same size
                os.utime(file, (moment, moment))
            stamps = tree.contents().files
            table = ImageTable.from_rows(folder, [Row(name, "class", "") for name in sorted(stamps)])
            cached = cache.decode(with_files(table, tree, stamps), preprocessing).pixels()
            assert cached.tolist() == [to_pixels(tree.root / name, preprocessing).tolist() for name in sorted(stamps)]


def test_only_new_files_are_decoded(tmp_path, monkeypatch, own_cache):
    data, decoded, real = make_folder(tmp_path / "data"), [], cache.resized
    read(data)
    monkeypatch.setattr(cache, "resized", lambda *arguments: decoded.append(1) or real(*arguments))
    read(data), read(put(data, "bar/new.png"))
    assert len(decoded) == 1 and len(own_cache()) == 1


@pytest.mark.parametrize("damage", [lambda b: b[:-5000], lambda b: b[:900] + b"xx" + b[902:], lambda b: b""])
def test_a_damaged_cache_is_rebuilt(shapes, own_cache, damage):
    before = contents(read(shapes))
    [file] = own_cache()
    file.write_bytes(damage(file.read_bytes()))
    assert contents(read(shapes)) == before


def test_the_cache_is_bounded(shapes, own_cache, monkeypatch):
    monkeypatch.setenv("CARDFAST_CACHE_GB", "0.0003")
    for size in range(20, 26):
        read(shapes, size=size)
    assert 0 < sum(file.stat().st_size for file in own_cache()) <= 300_000


@pytest.mark.skipif(not hasattr(mmap, "MADV_WILLNEED"), reason="needs madvise")
def test_a_large_cache_is_read_ahead(shapes, own_cache, monkeypatch):
    asked = []

    class Mapping(mmap.mmap):
        def madvise(self, kind, start, length):
            super().madvise(kind, start, length)
            asked.append(self[start : start + length])

    monkeypatch.setattr(mmap, "mmap", Mapping)
    monkeypatch.setattr(cache, "LARGE_BYTES", 0)
    batch = read(shapes).pixels(np.array([74, 0, 31]))
    assert len(asked) == 3 and all(part.endswith(image.tobytes()) for part, image in zip(asked, batch))


def test_readers_share_a_cache(shapes, own_cache):
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: contents(read(shapes)), range(4))
    assert others == [first] * 3 and len(own_cache()) == 1


def test_worker_processes_give_the_same_records(shapes, own_cache, monkeypatch):
    by_threads = read(shapes).store.records.copy()
    own_cache()[0].unlink()
    monkeypatch.setattr(cache, "MANY_FILES", 1)
    assert (read(shapes).store.records == by_threads).all()


def test_nothing_is_written_into_a_dataset(tmp_path, cli, monkeypatch):
    data = make_folder(tmp_path / "data")
    before = sorted(data.rglob("*"))
    monkeypatch.chdir(data)
    assert cli("train", ".", "--model", "mlp", "--epochs", 1, "--no-report").status == 0
    assert cli("train", ".", "--out", "run").refused("inside the dataset")
    assert sorted(data.rglob("*")) == before
