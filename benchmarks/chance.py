"""Whether the score is chance when the labels are random, and the images of one photo all share its label.

usage: chance.py PHOTOS; a folder of JPEG photos at any depth. `both_sides` counts those in train and in valid.
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from timing import cardfast, show

from cardfast.runs.manifest import open_run

PHOTOS = 150
rng = np.random.default_rng(0)


def frames(photo):
    scene, corner = photo.resize((260, 200)), np.array([18.0, 18.0])
    for _ in range(12):
        corner = (corner + rng.normal(0, 1.5, 2)).clip(0, 36)
        view = scene.resize((224, 160), Image.Resampling.BILINEAR, (*corner, *(corner + (224, 160))))
        levels = np.asarray(view) * rng.uniform(0.97, 1.03) + rng.normal(0, 3, (160, 224, 3))
        yield Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def turned(photo):
    return [photo, *(photo.transpose(way) for way in Image.Transpose)]


def tilted(photo):
    for _ in range(6):
        copy = ImageOps.mirror(photo) if rng.random() < 0.5 else photo
        yield copy.rotate(rng.uniform(-25, 25), Image.Resampling.BILINEAR)


def tilted_squares(photo):
    return tilted(photo.resize((224, 224)))


def subfolders(photo):
    """Crops too far apart to be twins, so that only their folder relates them."""
    for x, y in rng.uniform(0, 0.4, (8, 2)):
        yield photo.crop(tuple(np.array([x, y, x + 0.6, y + 0.6]) * (photo.size * 2)))


paths = sorted(Path(sys.argv[1]).rglob("*.jpg"))
for copies in (frames, turned, tilted, tilted_squares, subfolders):
    with tempfile.TemporaryDirectory() as scratch:
        data, run = Path(scratch, "data"), Path(scratch, "run")
        for number, path in enumerate(paths[:: len(paths) // PHOTOS][:PHOTOS]):
            folder = data / rng.choice(["a", "b"]) / (f"photo{number}" if copies is subfolders else "")
            folder.mkdir(parents=True, exist_ok=True)
            for index, copy in enumerate(copies(Image.open(path).convert("RGB"))):
                copy.save(folder / f"{number}-{index}.jpg", quality=85)
        cardfast("train", data, "--max-mb", 20, "--no-report", "--out", run, cache=scratch)
        score = cardfast("eval", run, cache=scratch).json
        table, sides = open_run(run).table, defaultdict(set)
        for name, split in zip(table.path, table.split):
            sides[Path(name).stem.split("-")[0]].add(split)
        both_sides = sum(len(splits) > 1 for splits in sides.values())
        show(copies.__name__, both_sides=both_sides, **{key: score[key] for key in ("accuracy", "interval", "groups")})
