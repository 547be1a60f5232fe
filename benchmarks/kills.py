"""Kill training at random moments, resume it, and compare the weights with an unbroken run's.

usage: kills.py [KILLS]

Checkpoints are written after every step here, so that many kills land in the middle of one.
"""

import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import cardfast, show

EAGER = "import cardfast.cli, cardfast.runs.checkpoint as c; c.CHECKPOINT_SECONDS = 0; cardfast.cli.main()"
OPTIONS = "digits --model cnn --channels 8,16 --dropout 0.2 --freeze-epochs 2 --epochs 2 --no-report".split()  # noqa: SIM905

rng, kills, same = random.Random(0), int(sys.argv[1]) if len(sys.argv) > 1 else 20, []
with tempfile.TemporaryDirectory() as scratch:
    whole = cardfast("train", *OPTIONS, cache=scratch).json
    span = sum(epoch["seconds"] for epoch in whole["history"])
    while len(same) < kills:
        run = Path(tempfile.mkdtemp(dir=scratch))
        loop, how = (
            ("fastai", "plain")[len(same) % 2],
            rng.choice([signal.SIGKILL] * 3 + [signal.SIGTERM, signal.SIGINT]),
        )
        command = [sys.executable, "-c", EAGER, "train", *OPTIONS, "--loop", loop, "--out", str(run)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while not (run / "run.json").exists():
                time.sleep(0.01)
            time.sleep(delay := rng.uniform(0, 1.3 * span))
            process.send_signal(how)
        if not (run / "weights.safetensors").exists():  # else the kill came too late to count
            same.append(
                cardfast("resume", run, "--no-report", cache=scratch).json["weights_sha256"] == whole["weights_sha256"]
            )
            show("kill", loop=loop, signal=how.name, after=delay, identical=same[-1])
sys.exit(not all(same))
