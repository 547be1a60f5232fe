import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import cardfast

# An odd batch and a last validation batch of one, so that the processes' shares differ.
OPTIONS = {
    "hidden": 16,
    "bs": 7,
    "epochs": 2,
    "freeze_epochs": 1,
    "accumulate": 2,
    "optimizer": "sgd",
    "drop_last": True,
}
SCRIPT = f"""
import sys
import torch.distributed
import cardfast.cli
from cardfast.runs import checkpoint
from cardfast.training.state import Progress

class Stop(Exception): ...

def stop(self, state):
    if (state.epoch, state.step) == (1, 4):
        raise Stop("here")

def train(out):
    cardfast.train(sys.argv[1], "mlp", recipe="textbook", device="cpu", out=out, report=False, **{OPTIONS})

train("whole")
checkpoint.CHECKPOINT_SECONDS, go_on, Progress.after_step = 0, Progress.after_step, stop
try:
    train("broken")
except Stop:
    torch.distributed.barrier()
Progress.after_step = go_on
sys.exit(cardfast.cli.main(["resume", "broken", "--no-report", "--json"]))
"""


def test_two_processes_equal_one_and_resume(shapes):
    Path("script.py").write_text(SCRIPT)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    done = subprocess.run([*torchrun, *rendezvous, "script.py", shapes], capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stderr
    resumed, whole = json.loads(done.stdout), json.loads(Path("whole/run.json").read_text())
    assert resumed["weights_sha256"] == whole["weights_sha256"] and whole["versions"]["processes"] == "2"

    alone = cardfast.train(shapes, "mlp", recipe="textbook", device="cpu", report=False, **OPTIONS)
    torch.testing.assert_close(cardfast.load_model("whole").state_dict(), cardfast.load_model(alone).state_dict())
    for ours, theirs in zip(whole["history"], alone.history, strict=True):
        assert ours == pytest.approx(vars(theirs) | {"seconds": ours["seconds"]}, abs=1e-5)
