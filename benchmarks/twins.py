"""How the time to find related images grows, up to a million. Run it on an idle machine.

usage: twins.py CIFAR10; each image is a 64 px mosaic of four of its photos, and one in a hundred has a mirrored copy.
"""

import sys
import time

import numpy as np
from timing import show

from cardfast.data.decoding.cache import decode
from cardfast.data.decoding.pixels import Preprocessing
from cardfast.data.families import find_families
from cardfast.data.sources.scan import scan
from cardfast.data.table import ImageTable

photos = decode(scan(sys.argv[1]), Preprocessing(32)).pixels()


class Mosaics:
    """Stands in for the cache, so that no million files are needed. The first images mirror the last."""

    portable, preprocessing = True, Preprocessing(64)

    def __init__(self, count):
        self.tiles, self.copies = np.random.default_rng(0).integers(len(photos), size=(count, 2, 2)), count // 100
        self.tiles[: self.copies] = self.tiles[-self.copies :]

    def read(self, rows):
        pixels = photos[self.tiles[rows]].transpose(0, 1, 3, 2, 4, 5).reshape(-1, 64, 64, 3)
        pixels[rows < self.copies] = pixels[rows < self.copies, :, ::-1]
        return pixels


for count in (10_000, 100_000, 1_000_000):
    store, rows, sides = Mosaics(count), np.arange(count), np.full(count, 64)
    columns = {"label": np.zeros(count, int), "pixel_hash": rows, "store_row": rows, "width": sides, "height": sides}
    began = time.perf_counter()
    families = find_families(ImageTable("mosaics", ["mosaic"], store=store, **columns))
    seconds = time.perf_counter() - began
    found = int((families[: store.copies] == families[-store.copies :]).sum())
    others = int(count - found - families.max() - 1)
    show(f"{count:,} images", seconds=seconds, planted=store.copies, found=found, others_joined=others)
