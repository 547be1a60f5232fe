"""Time and memory of scan, cache and audit as the data grows, and the limits under a cap on memory.

usage: scale.py CARDS

Ten times the cards is each card in ten forms (turned, mirrored, recoloured), so that no two files are the same.
"""

import sys
import tempfile
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from PIL import Image, ImageOps
from timing import PREPARE, cardfast, python, show

SCAN = "import sys; from cardfast.data.sources.scan import scan; scan(sys.argv[1])"
CACHE = PREPARE.format("size=128") + "prepare_data()"
FIRST_PASS = """
import sys, time
from torch.utils.data import DataLoader
from torchvision import datasets, transforms as T
began = time.perf_counter()
list(DataLoader(datasets.ImageFolder(sys.argv[1], T.Compose([T.Resize((128, 128)), T.ToTensor()])), 8, num_workers=2))
print(time.perf_counter() - began)
"""
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
import cardfast
try:
    print(cardfast.audit(sys.argv[1]).skipped)
except cardfast.CardfastError as error:
    print(error)
"""


def ten_forms(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    image = Image.open(file)
    for turn in range(5):
        turned = image.rotate(35 * turn, fillcolor="grey")
        for number, form in enumerate((turned, ImageOps.invert(ImageOps.mirror(turned)))):
            form.save(target.with_stem(f"{target.stem}-{turn}{number}"))


if __name__ == "__main__":
    cards = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        large, files = Path(scratch, "large"), sorted(cards.glob("*/*/*.jpg"))
        with ProcessPoolExecutor() as pool:
            list(pool.map(ten_forms, files, [large / file.relative_to(cards) for file in files], chunksize=64))
        for name, data in (("cards", cards), ("ten times", large)):
            steps = {"scan": python("-c", SCAN, data), "cold cache": python("-c", CACHE, data, cache=scratch)}
            steps |= {
                "warm cache": python("-c", CACHE, data, cache=scratch),
                "audit": cardfast("audit", data, cache=scratch),
            }
            for step, done in steps.items():
                show(step, data=name, seconds=done.seconds, megabytes=done.megabytes)

        photos = Path(scratch, "photos")
        for number, file in enumerate(files[::80]):
            (photos / str(number % 2)).mkdir(parents=True, exist_ok=True)
            grain = Image.effect_noise((1000, 750), 40).resize((4000, 3000), Image.Resampling.NEAREST).convert("RGB")
            Image.blend(Image.open(file).resize(grain.size), grain, 0.15).save(
                photos / f"{number % 2}/{number}.jpg", quality=90
            )
        ours, theirs = python("-c", CACHE, photos).seconds, python("-c", FIRST_PASS, photos).json
        show("12-megapixel photos", seconds=ours, image_folder_seconds=theirs, ratio=theirs / ours)

        for name, size, mode, suffix in (
            ("200 MP", (16320, 12240), "RGB", "jpg"),
            ("900 MP", (30000, 30000), "1", "png"),
        ):
            (folder := Path(scratch, name, "a")).mkdir(parents=True)
            Image.new(mode, size).save(folder / f"large.{suffix}")
        with (
            zipfile.ZipFile(Path(scratch, "zeros.zip"), "w", zipfile.ZIP_DEFLATED) as bomb,
            bomb.open("a/1.png", "w") as member,
        ):
            member.writelines(bytes(2**20) for _ in range(1100))
        for name in ("200 MP", "900 MP", "zeros.zip"):
            done = python("-c", CAPPED, Path(scratch, name))
            show(
                "under a 2 GiB cap", data=name, seconds=done.seconds, said=done.output.replace(scratch, "").strip()[:90]
            )
