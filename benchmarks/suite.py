"""The defaults on small photo sets, against stock fastai's resnet18 at 224 px for five epochs.

usage: suite.py SEEDS DATA...; each DATA holds train, valid and test.
"""

import sys
from pathlib import Path

from timing import cardfast, show, stock

seeds, *sets = int(sys.argv[1]), *(Path(path).absolute() for path in sys.argv[2:])
for data in sets:
    show(f"{data.name}, stock fastai", **stock("cards", data, 5, "resnet18.tv_in1k", 224))
for seed in range(seeds):
    for data in sets:
        done = cardfast("train", data, "--seed", seed)
        run = done.json
        figures = {"seconds": done.seconds, "megabytes": done.megabytes, "test": run["test_accuracy"]}
        show(data.name, seed=seed, model=run["recipe"]["model"], **figures)
