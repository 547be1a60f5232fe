"""The defaults against stock fastai's `fine_tune(4)`, on a few images of each class. Run it on an idle machine.

usage: small.py DATA IMAGES_OF_A_CLASS SEEDS [OPTIONS OF train]...

Both get the same folders: those images to train on, a fifth as many to validate on, and 50 of each class to test on.
"""

import random
import sys
import tempfile
from pathlib import Path

from timing import show, stock, trained

data, each, seeds = Path(sys.argv[1]).resolve(), int(sys.argv[2]), int(sys.argv[3])
with tempfile.TemporaryDirectory() as subset:
    for folder in sorted((data / "train").iterdir()):
        files = sorted(folder.iterdir())
        random.Random(1).shuffle(files)
        test = sorted((data / "test" / folder.name).iterdir())[:50]
        for split, chosen in {"train": files[:each], "valid": files[each : each + each // 5], "test": test}.items():
            (own := Path(subset, split, folder.name)).mkdir(parents=True)
            for file in chosen:
                (own / file.name).write_bytes(file.read_bytes())
    theirs = stock("cards", subset)
    show(f"{data.name} {each}: stock fastai", **theirs)
    for seed in range(seeds):
        figures = trained(subset, "--seed", seed, *sys.argv[4:])
        show(
            f"{data.name} {each}: cardfast, seed {seed}", **figures, whole_ratio=theirs["seconds"] / figures["seconds"]
        )
