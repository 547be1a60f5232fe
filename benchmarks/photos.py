"""Put each card of a split in two photo-like scenes, to score the `photo` recipe on.

usage: photos.py SPLIT_FOLDER BACKGROUNDS OUT SEED

It shares nothing with the training augmentation: real photos as backgrounds, a pinhole camera, a frame that is not
square, rounded corners, a cast shadow, blur, sensor noise and JPEG. Then: cardfast eval RUN OUT
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from scipy.spatial.transform import Rotation

cards, out, seed = Path(sys.argv[1]), Path(sys.argv[3]), int(sys.argv[4])
backgrounds = [Image.open(path).convert("RGB") for path in sorted(Path(sys.argv[2]).iterdir())]
rng = np.random.default_rng(seed)
CARD = (250, 350)
CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * CARD


def seen_by_a_camera(frame: tuple[int, int]) -> np.ndarray:
    """The card's corners in the frame. Its length is 45% to 85% of the frame's shorter side."""
    turn = Rotation.from_euler("zxy", [rng.uniform(-180, 180), *rng.uniform(-30, 30, 2)], degrees=True)
    points = turn.apply(np.c_[(CORNERS - CORNERS.mean(0)) / CARD[1], np.zeros(4)])
    flat = points[:, :2] / (1 + points[:, 2:] / 2.5) * rng.uniform(0.45, 0.85) * min(frame)
    return flat - flat.min(0) + rng.uniform(0, 1, 2) * (frame - np.ptp(flat, axis=0))


def homography(corners: np.ndarray) -> list[float]:
    rows = [
        row
        for (x, y), (u, v) in zip(corners, CORNERS)
        for row in ([x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y])
    ]
    return np.linalg.solve(rows, CORNERS.ravel()).tolist()


def photograph(card: Image.Image) -> Image.Image:
    frame = (480, 640) if rng.random() < 0.6 else (640, 480)
    table = backgrounds[rng.integers(len(backgrounds))]
    scene = ImageOps.fit(table, frame, bleed=rng.uniform(0, 0.3), centering=tuple(rng.random(2)))
    card, outline = card.convert("RGB").resize(CARD), Image.new("L", CARD)
    ImageDraw.Draw(outline).rounded_rectangle((0, 0, *CARD), 14, 255)
    numbers = homography(seen_by_a_camera(frame))
    card, outline = (
        part.transform(frame, Image.Transform.PERSPECTIVE, numbers, Image.Resampling.BICUBIC)
        for part in (card, outline)
    )
    scene.paste(0, (4, 5), outline.filter(ImageFilter.GaussianBlur(4)).point(lambda level: level // 2))
    scene.paste(card, mask=outline)
    y, x = np.mgrid[: frame[1], : frame[0]] / max(frame)
    lamp = 1 / (1 + rng.uniform(0, 1.5) * ((x - rng.random()) ** 2 + (y - rng.random()) ** 2))
    warmth = 1 + rng.uniform(-0.08, 0.12) * np.array([1, 0, -1])
    levels = np.asarray(scene.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.2)))) * lamp[..., None] * warmth
    return Image.fromarray((levels + rng.normal(0, 3, levels.shape)).clip(0, 255).astype(np.uint8))


for path in sorted(cards.glob("*/*.jpg")):
    (folder := out / path.parent.name).mkdir(parents=True, exist_ok=True)
    for number in range(2):
        photograph(Image.open(path)).save(folder / f"{path.stem}-{seed}-{number}.jpg", quality=75)
