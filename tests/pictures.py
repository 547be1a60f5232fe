"""Small datasets that the tests draw for themselves."""

import io
import zlib

import numpy as np
from PIL import Image, ImageDraw

from cardfast.training.prepare import prepare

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


def read(data, **settings):
    return prepare(data, settings).images


def contents(images):
    """What training would see, with no regard to file names."""
    return {
        split: sorted((images.classes[images.labels[row]], images.take(row).tobytes()) for row in rows)
        for split, rows in images.splits.items()
    }


def reasons(images):
    return dict(images.skipped)
