"""The classic experiments, their mended forms, and cardfast's own defaults on the same data.

usage: classics.py RECIPE|mlp|cnn DATA [SEEDS] [further options of train]
"""

import sys
import tempfile
from pathlib import Path

from timing import cardfast, show, trained

name, data, seeds, *options = [*sys.argv[1:], *["1"] * (len(sys.argv) == 3)]
with tempfile.TemporaryDirectory() as scratch:
    for seed in range(int(seeds)):
        choice, run = "--model" if name in ("mlp", "cnn") else "--recipe", Path(scratch, str(seed))
        arguments = (choice, name, "--seed", seed, "--no-report", "--out", run, *options)
        figures = trained(Path(data).resolve(), *arguments, cache=scratch)
        if "relu_logits = true" in (run / "recipe.toml").read_text():
            scores = cardfast("eval", run, cache=scratch).json["per_class"]
            figures["dead_classes"] = [score["label"] for score in scores if score["recall"] == 0]
        show(" ".join([name, Path(data).name, *options]), seed=seed, **figures)
