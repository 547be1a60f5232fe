"""Run the tutorials in a real Jupyter kernel and save their outputs, with no path of this machine in them."""

import re
import sys
import tempfile
from pathlib import Path

import nbformat
from generate import ROOT
from nbclient import NotebookClient

SCRATCH = re.compile(re.escape(tempfile.gettempdir()) + r"/tmp\w+/")

for path in map(Path, sys.argv[1:] or sorted((ROOT / "nbs" / "tutorials").glob("*.ipynb"))):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute()
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec}
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if "text" in output:  # keep what is left on screen once each progress bar has been wiped
                lines = (line.rpartition("\r")[2] for line in output.text.split("\n"))
                output.text = SCRATCH.sub("", "\n".join(lines))
    nbformat.write(notebook, path)
