"""Small datasets that the tests draw for themselves."""

import io
import zlib

import numpy as np
from PIL import Image, ImageDraw

from cardfast.data.table import ImageTable
from cardfast.recipe.choices import choose
from cardfast.training.prepare import find_images, prepare

CLASSES = ("bar", "disc", "ring")
COLOURS = ((220, 40, 40), (40, 200, 60), (50, 80, 230), (230, 220, 40))


def picture(kind=0, seed=0, size=(24, 24)):
    """A shape whose form and colour both tell `kind`, on noise."""
    rng = np.random.default_rng([kind, seed])
    image = Image.fromarray(rng.integers(0, 90, (24, 24, 3), np.uint8))
    x, y = rng.integers(1, 10, 2).tolist()
    draw, colour = ImageDraw.Draw(image), COLOURS[kind % 4]
    if kind % 3 == 0:
        draw.rectangle((x, y, x + 13, y + 5), colour)
    else:
        draw.ellipse((x, y, x + 12, y + 12), colour if kind % 3 == 1 else None, colour, 3)
    return image.resize(size)


def scene(seed, size=96):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 255, (9, 9, 3), np.uint8)).resize((size, size), 3)


def encoded(image, format="PNG", **options):
    content = io.BytesIO()
    image.save(content, format, **options)
    return content.getvalue()


def put(root, *names, kind=0):
    """Write a different picture at each name."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encoded(picture(kind, zlib.crc32(name.encode()))))
    return root


def make_folder(root, counts=None, classes=CLASSES):
    """Class folders with `counts` images in each split. The split "" is the root itself."""
    for split, count in (counts or {"": 10}).items():
        for kind, name in enumerate(classes):
            put(root, *(f"{split}/{name}/{number}.png".lstrip("/") for number in range(count)), kind=kind)
    return root


def prepared(data, **settings):
    choices = choose(**settings)
    return prepare(find_images(data, choices), choices)


def read(data, **settings):
    return prepared(data, **settings)[1]


def contents(table):
    """What training would see, with no regard to file names."""
    parts = {split: table.subset(split) for split in table.counts}
    return {
        split: sorted((part.classes[label], pixels.tobytes()) for label, pixels in zip(part.label, part.pixels()))
        for split, part in parts.items()
    }


def table_of(labels, pixel_hashes, file_hashes=None):
    """A table with no files behind it."""
    hashes = {"pixel_hash": pixel_hashes, "file_hash": pixel_hashes if file_hashes is None else file_hashes}
    return ImageTable("made up", list(map(str, range(max(labels) + 1))), label=labels, **hashes)


def reasons(images):
    return dict(images.skipped)
