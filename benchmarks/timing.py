"""What the benchmarks share: whole processes, timed from outside."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from typing import Any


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


def show(work: str, **figures: Any) -> None:
    rounded = {key: round(value, 4) if isinstance(value, float) else value for key, value in figures.items()}
    print(json.dumps({"work": work} | rounded), flush=True)
