"""Training against the two peers, in one sitting. Run it on an idle machine.

usage: training.py cards|mnist|cifar10 DATA
"""

import json
import sys
from pathlib import Path

from timing import PEERS, python, show, stock, trained

task, data = sys.argv[1], Path(sys.argv[2]).resolve()


def tutorial(epochs: int) -> tuple[float, float]:
    """The whole process's seconds, and those of its quickest epoch after the first."""
    done = python(PEERS / "tutorial_loop.py", task, data, epochs)
    lines = list(map(json.loads, done.output.splitlines()))
    epoch = min(after["seconds"] - before["seconds"] for before, after in zip(lines, lines[1:]))
    show("tutorial loop", seconds=done.seconds, epoch_seconds=epoch, test=done.json["test"])
    return done.seconds, epoch


def stock_epoch(*model: str) -> float:
    seconds = stock(task, data, 2, *model)["epoch_seconds"]
    show(" ".join(["stock fastai", *model]), epoch_seconds=seconds)
    return seconds


def ours(*options: object) -> None:
    figures = trained(data, *options)
    ratios = {"whole_ratio": whole / figures["seconds"], "epoch_ratio": epoch / figures["epoch_seconds"]}
    show(" ".join(map(str, ["cardfast train", *options])), **figures, **ratios)


whole, epoch = tutorial(2 if task == "cifar10" else 5)
if task == "cards":
    for options in ((), ("--recipe", "quick")):
        for seed in range(3):
            ours(*options, "--seed", seed)
    for model in ("efficientnet_b0", "resnet18"):
        theirs = stock_epoch(model)
        epoch = theirs if model == "resnet18" else min(epoch, theirs)  # the tutorial's model is efficientnet_b0
        ours("--model", model, "--epochs", 2)
        ours("--model", model, "--epochs", 2, "--fixed-stride", 0)
else:
    epoch = min(epoch, stock_epoch())
    for loop in ("fastai", "plain"):
        ours("--recipe", f"{task}-mlp", "--epochs", 5, "--loop", loop)
