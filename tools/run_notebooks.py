"""Run notebooks in a real Jupyter kernel and save their outputs, small and with no path of this machine in them.

usage: run_notebooks.py [NOTEBOOK]...; by default, those with a cell that has not been run since it was edited.
"""

import base64
import io
import os
import re
import sys
import tempfile
from pathlib import Path

import nbformat
from generate import ROOT
from nbclient import NotebookClient
from PIL import Image

SCRATCH = re.compile(re.escape(tempfile.gettempdir()) + r"/tmp\w+(/?)")
os.environ["PYTHONWARNINGS"] = "ignore"  # the libraries' warnings name the files that they come from


def tidy(text: str) -> str:
    """What is left on screen once each progress bar has been wiped."""
    lines = (line.rpartition("\r")[2] for line in text.split("\n"))
    return SCRATCH.sub(lambda match: "" if match[1] else "folder", "\n".join(lines))


def smaller(png: str) -> str:
    content = io.BytesIO()
    Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB").quantize(256).save(content, "PNG", optimize=True)
    return base64.b64encode(content.getvalue()).decode()


def run(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute(cwd=folder)
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec}
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if "text" in output:
                output.text = tidy(output.text)
            elif "image/png" in output.data:
                output.data = {"image/png": smaller(output.data["image/png"])}
            elif "text/plain" in output.data:
                output.data["text/plain"] = tidy(output.data["text/plain"])
    nbformat.write(notebook, path)


def is_stale(path: Path) -> bool:
    return any(cell.get("execution_count", 1) is None for cell in nbformat.read(path, as_version=4).cells)


for path in map(Path, sys.argv[1:] or filter(is_stale, sorted((ROOT / "nbs").rglob("*.ipynb")))):
    print(path, flush=True)
    run(path)
