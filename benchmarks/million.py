"""Memory and time for each image as the data grows to a million files. Linux only. Run it on an idle machine.

usage: million.py FOLDER

It fills FOLDER with 32 px JPEGs, 4 GB in all, unless they are there. Then it trains an MLP for an epoch on each amount.
The largest is trained once more with so little memory left free that its pixels cannot stay there.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from timing import python, show

AMOUNTS, LEFT_FREE = (10_000, 100_000, 1_000_000), 2.6e9
TRAIN = """
import json, re, sys, threading, time, cardfast
from cardfast.training.state import Progress

def own():
    return int(re.search(r"RssAnon:\\s+(\\d+)", open("/proc/self/status").read())[1]) // 1024

def watch():
    while True:
        samples.append(own())
        time.sleep(0.05)

samples, steps = [], []
threading.Thread(target=watch, daemon=True).start()
Progress.after_step = lambda *_: steps.append(len(samples) - 1)
run = cardfast.train(sys.argv[1], "mlp", epochs=1, bs=256)
quarters = [samples[steps[(len(steps) - 1) * part // 4]] for part in range(1, 5)]
each = 1e6 * run.history[0].seconds / run.counts["train"]
print(json.dumps({"peak_megabytes": max(samples), "megabytes_by_quarter": quarters, "microseconds_an_image": each}))
"""

root, rng = Path(sys.argv[1]).resolve(), np.random.default_rng(0)
for label, tint in enumerate([] if root.exists() else rng.integers(0, 40, (10, 3), np.uint8)):
    *smaller, largest = (root / str(amount) / str(label) for amount in AMOUNTS)
    for folder in (*smaller, largest):
        folder.mkdir(parents=True)
    for number in range(AMOUNTS[-1] // 10):
        Image.fromarray(rng.integers(0, 200, (32, 32, 3), np.uint8) + tint).save(file := largest / f"{number}.jpg")
        for folder, amount in zip(smaller, AMOUNTS):
            if number < amount // 10:
                os.link(file, folder / file.name)

with tempfile.TemporaryDirectory() as cache:
    for amount in AMOUNTS:
        done = python("-c", TRAIN, root / str(amount), cache=cache)
        show(f"{amount:,} images", seconds=done.seconds, **done.json)
    os.sync()
    ballast = np.ones(int(psutil.virtual_memory().available - LEFT_FREE), np.uint8)
    done = python("-c", TRAIN, root / str(AMOUNTS[-1]), cache=cache)
    show("the same, larger than memory, with a warm cache", seconds=done.seconds, **done.json)
