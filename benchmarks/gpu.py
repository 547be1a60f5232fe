"""Training on a GPU against stock fastai, in one sitting. The tutorial loop uses no GPU.

A named model meets the same model, and the default meets the quicker peer.

usage: gpu.py CARDS
"""

import sys
from pathlib import Path

from timing import show, stock, trained

cards = Path(sys.argv[1]).resolve()
peers = {
    "efficientnet_b0": stock("cards", cards, 5),
    "resnet18": stock("cards", cards, 5, "resnet18.tv_in1k"),
}
for name, figures in peers.items():
    show(f"stock fastai, {name}", **figures)
for options in (("--model", "efficientnet_b0", "--fixed-stride", 0), ("--model", "efficientnet_b0"), ()):
    ours = trained(cards, *options)
    theirs = peers["efficientnet_b0"] if options else min(peers.values(), key=lambda figures: figures["seconds"])
    ratios = {f"{key}_ratio": theirs[key] / ours[key] for key in ("seconds", "epoch_seconds")}
    show(" ".join(map(str, ["cardfast train", *options])), **ours, **ratios)
