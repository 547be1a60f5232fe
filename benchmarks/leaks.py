"""How many leaked video frames `eval` and `audit` find, and how their time grows with the frames.

usage: leaks.py PHOTOS; a folder of JPEG photos at any depth, each of which is filmed by a shaky camera.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from timing import cardfast, show


def film(photos: list[Path], out: Path, frames: int) -> None:
    """Every fifth frame is a test image."""
    rng = np.random.default_rng(0)
    for clip, photo in enumerate(photos):
        scene, corner = Image.open(photo).convert("RGB").resize((260, 200)), np.array([18.0, 18.0])
        for frame in range(frames):
            corner = (corner + rng.normal(0, 0.5, 2)).clip(0, 36)
            view = scene.resize((224, 160), Image.Resampling.BILINEAR, (*corner, *(corner + (224, 160))))
            levels = np.asarray(view) * rng.uniform(0.97, 1.03) + rng.normal(0, 3, (160, 224, 3))
            path = out / ("test" if frame % 5 == 2 else "train") / "ab"[clip % 2] / f"{clip}-{frame}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(levels.clip(0, 255).astype(np.uint8)).save(path, quality=85)


photos = sorted(Path(sys.argv[1]).rglob("*.jpg"))
for clips, frames in ((20, 250), (20, 1000), (80, 250)):
    with tempfile.TemporaryDirectory() as scratch:
        data, run = Path(scratch, "data"), Path(scratch, "run")
        film(photos[:: len(photos) // clips][:clips], data, frames)
        cardfast("train", data, "--model", "mlp", "--epochs", 1, "--no-report", "--out", run, cache=scratch)
        scored, audited = cardfast("eval", run, cache=scratch), cardfast("audit", data, cache=scratch)
        in_pairs = {path for pair in audited.json["leaks"] for path in pair["paths"] if path.startswith("test/")}
        found = {"eval_found": scored.json["seen"], "audit_found": len(in_pairs)}
        seconds = {"eval_seconds": scored.seconds, "audit_seconds": audited.seconds}
        show(f"{clips} clips of {frames} frames", leaked=scored.json["total"], **found, **seconds)
