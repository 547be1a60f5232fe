"""The score that cross-validation claims on ETH-80, against that on objects which were set aside by their folders.

usage: unseen.py ETH80; the folder as published, with CLASS/OBJECT/*.png.
"""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from timing import cardfast, show

published, folds = Path(sys.argv[1]).absolute(), 5
options = ["--max-mb", 20, "--no-report"]
with tempfile.TemporaryDirectory() as scratch:
    run = Path(scratch, "run")
    cardfast("train", published, "--label-depth", 1, "--folds", folds, *options, "--out", run, cache=scratch)
    claim = cardfast("eval", run, cache=scratch).json
    show("claimed", **{key: claim[key] for key in ("accuracy", "interval", "groups")})

accuracies = []
for fold in range(folds):
    with tempfile.TemporaryDirectory() as scratch:
        for path in published.glob("*/*/*.png"):
            label, thing, name = path.parts[-3:]
            folder = Path(scratch, "valid" if int(thing) % folds == fold else "train", label)
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, folder / name)
        accuracies.append(cardfast("train", scratch, *options).json["history"][-1]["valid_accuracy"])
show("unseen objects", accuracy=statistics.mean(accuracies), each=accuracies)
