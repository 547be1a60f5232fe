"""Install a built wheel, and then this repository by its git URL; each must train.

It builds a whole new environment, so it is run before a release and is not part of check.py.
"""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from generate import ROOT

with tempfile.TemporaryDirectory() as scratch:

    def call(*command: object) -> None:
        subprocess.run(list(map(str, command)), cwd=scratch, check=True)

    call(sys.executable, "-m", "build", "--outdir", scratch, ROOT)
    venv.create(Path(scratch, "env"), with_pip=True)
    python = Path(scratch, "env", "Scripts" if sys.platform == "win32" else "bin", "python")
    for source in (next(Path(scratch).glob("*.whl")), f"git+{ROOT.resolve().as_uri()}"):
        call(python, "-m", "pip", "install", "--quiet", source)
        call(python, "-m", "cardfast", "train", "digits", "--recipe", "mnist-mlp", "--epochs", 1)
        call(python, "-m", "pip", "uninstall", "--yes", "--quiet", "cardfast")
