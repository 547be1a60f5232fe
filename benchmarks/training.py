"""Training against the two peers, in one sitting. Run it on an idle machine.

usage: training.py PEERS cards|mnist|cifar10 DATA

PEERS is a folder with `tutorial_loop.py` and `stock_fastai.py`, described in docs/benchmarks.md.
"""

import ast
import json
import sys
from pathlib import Path

from timing import python, show, trained

peers, task, data = Path(sys.argv[1]).resolve(), sys.argv[2], Path(sys.argv[3]).resolve()
FINE_TUNE = f"""
import cardfast
learn = cardfast.learner(cardfast.dataloaders({str(data)!r}), "efficientnet_b0")
with learn.no_bar():
    learn.fine_tune(3)
print(cardfast.evaluate(learn, "test").accuracy)
"""


def tutorial(epochs: int) -> tuple[float, float]:
    """The whole process's seconds, and those of its quickest epoch after the first."""
    done = python(peers / "tutorial_loop.py", task, data, epochs)
    lines = list(map(json.loads, done.output.splitlines()))
    epoch = min(after["seconds"] - before["seconds"] for before, after in zip(lines, lines[1:]))
    show("tutorial loop", seconds=done.seconds, epoch_seconds=epoch, test=done.json["test"])
    return done.seconds, epoch


def stock_epoch() -> float:
    """The last epoch's seconds, from the table that fastai prints."""
    rows = [
        line for line in python(peers / "stock_fastai.py", task, data, 2).output.splitlines() if line.startswith("[")
    ]
    minutes, seconds = map(int, ast.literal_eval(rows[-1])[-1].split(":"))
    show("stock fastai", epoch_seconds=60 * minutes + seconds)
    return 60 * minutes + seconds


def ours(*options: object) -> None:
    figures = trained(data, *options)
    ratios = {"whole_ratio": whole / figures["seconds"], "epoch_ratio": epoch / figures["epoch_seconds"]}
    show(" ".join(map(str, ["cardfast train", *options])), **figures, **ratios)


whole, epoch = tutorial(2 if task == "cifar10" else 5)
if task == "cards":
    ours()
    done = python("-c", FINE_TUNE)
    show("learn.fine_tune", seconds=done.seconds, test=done.json)
    ours("--fixed-stride", 0, "--epochs", 2)
    ours("--recipe", "quick")
    stock_epoch()
else:
    epoch = min(epoch, stock_epoch())
    for loop in ("fastai", "plain"):
        ours("--recipe", f"{task}-mlp", "--epochs", 5, "--loop", loop)
