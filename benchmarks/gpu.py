"""Training on a GPU against stock fastai, in one sitting. The tutorial loop uses no GPU.

usage: gpu.py CARDS
"""

import sys
from pathlib import Path

from timing import show, stock, trained

cards = Path(sys.argv[1]).resolve()
theirs = stock("cards", cards, 5)
show("stock fastai", **theirs)
for options in (("--model", "efficientnet_b0", "--fixed-stride", 0), ("--model", "efficientnet_b0"), ()):
    ours = trained(cards, *options)
    ratios = {f"{key}_ratio": theirs[key] / ours[key] for key in ("seconds", "epoch_seconds")}
    show(" ".join(map(str, ["cardfast train", *options])), **ours, **ratios)
