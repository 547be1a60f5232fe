"""Every feature through the command line and through Python. Run it on an idle machine.

usage: width.py DATA [OPTION=NUMBER]...

The command line's time is a whole process. Python's is the call alone, in one process that makes them all in turn, so
each import counts once, for the first call that needs it. The options go to `train`.
"""

import sys
import tempfile
from pathlib import Path

from timing import PREPARE, cardfast, python, serving, show

data = Path(sys.argv[1]).resolve()
options = {name: int(number) for name, number in (option.split("=") for option in sys.argv[2:])}
flags = [f"--{name.replace('_', '-')}={number}" for name, number in options.items()]
uploads = [file.read_bytes() for file in sorted(data.rglob("*.jpg"))[:500]]
CALLS = f"""
import json, sys, time, cardfast
from cardfast.data.sources.scan import scan
{PREPARE.format("")}
data, seconds = sys.argv[1], {{}}
for name, call in {{
    "scan": lambda: scan(data),
    "cold cache": prepare_data,
    "warm cache": prepare_data,
    "audit": lambda: cardfast.audit(data),
    "train": lambda: cardfast.train(data, out="run", report=False, **{options}),
    "eval": lambda: cardfast.evaluate("run"),
    "report": lambda: cardfast.report("run"),
    "export": lambda: cardfast.export("run", "model.onnx"),
    "export --int8": lambda: cardfast.export("run", "int8.onnx", int8=True),
    "export --format web": lambda: cardfast.export("run", "site", format="web"),
    "predict": lambda: cardfast.predict("model.onnx", data),
    "predict --sort": lambda: cardfast.predict("model.onnx", data, sort="sorted"),
}}.items():
    began = time.perf_counter()
    call()
    seconds[name] = time.perf_counter() - began
print(json.dumps(seconds))
"""
SERVE = "import sys, cardfast; cardfast.serve(sys.argv[1], port=0)"

calls = python("-c", CALLS, data).json
with tempfile.TemporaryDirectory() as scratch:
    run, model = Path(scratch, "run"), Path(scratch, "model.onnx")
    python("-c", PREPARE.format("") + "prepare_data()", data, cache=scratch)
    commands = {
        "audit": [data],
        "train": [data, "--out", run, "--no-report", *flags],
        "eval": [run],
        "report": [run],
        "export": [run, "-o", model],
        "export --int8": [run, "--int8"],
        "export --format web": [run, "--format", "web"],
        "predict": [model, data],
        "predict --sort": [model, data, "--sort", Path(scratch, "sorted")],
    }
    for name, seconds in calls.items():
        whole = {}
        if name in commands:
            whole["cli_seconds"] = cardfast(name.split()[0], *commands[name], cache=scratch).seconds
        show(name, python_seconds=seconds, **whole)
    servers = {"python": ["-c", SERVE, model], "cli": ["-m", "cardfast", "serve", model, "--port", 0]}
    show("serve", **{f"{way}_seconds": serving(uploads, *command)[1] for way, command in servers.items()})
