"""What the benchmarks share: whole processes, timed from outside."""

import ast
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

PEERS = Path(__file__).resolve().parent / "peers"
# Python that decodes and splits `sys.argv[1]`, as `train` begins by doing. The blank is for settings.
PREPARE = """
import sys
from cardfast.recipe.choices import choose
from cardfast.training.prepare import find_images, prepare

def prepare_data():
    choices = choose({})
    prepare(find_images(sys.argv[1], choices), choices)
"""


@dataclass
class Timed:
    seconds: float
    megabytes: float  # the most that was resident, mapped files included
    output: str

    @property
    def json(self) -> Any:
        return json.loads(self.output.splitlines()[-1])


def python(*arguments: object, cache: str | None = None) -> Timed:
    """Run Python in a scratch folder, with a cold cardfast cache unless one is given."""
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"CARDFAST_CACHE": cache or scratch}
        command, began = [sys.executable, *map(str, arguments)], time.perf_counter()
        process = subprocess.Popen(command, cwd=scratch, env=environment, stdout=subprocess.PIPE, text=True)
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"Failed: {' '.join(command)}")
        return Timed(time.perf_counter() - began, usage.ru_maxrss / 1024, output)


def cardfast(*arguments: object, cache: str | None = None) -> Timed:
    return python("-m", "cardfast", *arguments, "--json", cache=cache)


def trained(data: object, *options: object, cache: str | None = None) -> dict[str, Any]:
    """The figures of one `cardfast train`. An epoch is the last one, with its validation."""
    done = cardfast("train", data, *options, cache=cache)
    history = done.json["history"]
    figures = {"seconds": done.seconds, "epoch_seconds": history[-1]["seconds"], "megabytes": done.megabytes}
    accuracies = [epoch["valid_accuracy"] for epoch in history]
    return figures | {"valid": accuracies[-1], "best_valid": max(accuracies), "test": done.json["test_accuracy"]}


def stock(*arguments: object) -> dict[str, float]:
    """The figures of stock fastai. An epoch is the last one, in the whole seconds of the table that fastai prints."""
    done = python(PEERS / "stock_fastai.py", *arguments)
    last = [line for line in done.output.splitlines() if line.startswith("[")][-1]
    minutes, seconds = map(int, ast.literal_eval(last)[-1].split(":"))
    return {"seconds": done.seconds, "epoch_seconds": 60 * minutes + seconds, "test": done.json["test"]}


def serving(uploads: list[bytes], *arguments: object) -> tuple[list[Any], float]:
    """Start a server, and time its replies to `uploads` from 16 clients."""
    with subprocess.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for line in server.stderr or [] if (found := re.search(r"http://\S+", line)))
            with httpx.Client(trust_env=False) as client, ThreadPoolExecutor(16) as pool:
                began = time.perf_counter()
                replies = list(pool.map(lambda body: client.post(f"{url}/predict", content=body).json(), uploads))
                return replies, time.perf_counter() - began
        finally:
            server.terminate()


def show(work: str, **figures: Any) -> None:
    rounded = {key: round(value, 4) if isinstance(value, float) else value for key, value in figures.items()}
    print(json.dumps({"work": work} | rounded), flush=True)
