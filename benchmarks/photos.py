"""The `photo` recipe on real photos of one card each. Run it on an idle machine.

usage: photos.py PHOTO_RUN DEFAULT_RUN IMAGES; the last is the `images` folder of the repository in docs/benchmarks.md.
"""

import csv
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from timing import cardfast, show

from cardfast import Predictor

photo_run, default_run, images = (Path(argument).resolve() for argument in sys.argv[1:])
rows_of = defaultdict(list)
for split in ("train", "test"):
    with open(images / f"{split}_labels.csv") as table:
        for row in csv.DictReader(table):
            rows_of[images / split / row["filename"]].append(row)
photos = {path: rows[0] for path, rows in rows_of.items() if len(rows) == 1}


def true_box(row):
    return [int(row[side]) for side in ("xmin", "ymin", "xmax", "ymax")]


def overlap(box, row):
    """The intersection over the union."""
    ours, theirs = np.array(box), np.array(true_box(row)) / ([int(row["width"]), int(row["height"])] * 2)
    shared = (np.minimum(ours, theirs)[2:] - np.maximum(ours, theirs)[:2]).clip(0).prod()
    return shared / ((ours[2:] - ours[:2]).prod() + (theirs[2:] - theirs[:2]).prod() - shared)


def without_its_card(path, row):
    """The largest strip of a photo that lies beside its card."""
    photo, (left, top, right, bottom) = Image.open(path), true_box(row)
    width, height = photo.size
    strips = (0, 0, left, height), (right, 0, width, height), (0, 0, width, top), (0, bottom, width, height)
    return photo.crop(max(strips, key=lambda strip: min(strip[2] - strip[0], strip[3] - strip[1])))


with tempfile.TemporaryDirectory() as scratch:
    for run in (default_run, photo_run):
        predictor = Predictor(cardfast("export", run, "-o", Path(scratch, "model.onnx")).json["path"])
        files, began = [path.read_bytes() for path in photos], time.perf_counter()
        answers = [predictor.predict(file) for file in files]
        milliseconds = 1000 * (time.perf_counter() - began) / len(files)
        right = np.array([answer.label.split()[0] == row["class"] for answer, row in zip(answers, photos.values())])
        sure = np.array([answer.sure for answer in answers])
        empty = predictor.predict([without_its_card(*pair) for pair in photos.items()])
        show(
            run.name,
            photos=len(photos),
            right=int(right.sum()),
            right_in_train=int(right[[path.parent.name == "train" for path in photos]].sum()),
            sure=int(sure.sum()),
            sure_and_wrong=int((sure & ~right).sum()),
            boxes=sum(bool(each.box and overlap(each.box, row) > 0.5) for each, row in zip(answers, photos.values())),
            sure_without_a_card=sum(answer.sure for answer in empty),
            milliseconds=milliseconds,
        )
