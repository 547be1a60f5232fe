"""Every check of the project, quickest first."""

import os
import tempfile

from generate import ROOT, run

with tempfile.TemporaryDirectory() as cache:
    os.environ["CARDFAST_CACHE"] = cache
    run("python", str(ROOT / "tools" / "generate.py"), "--check")
    run("ruff", "check", ".")
    run("ruff", "format", "--check", ".")
    run("mypy")
    os.environ["OMP_NUM_THREADS"] = "1"  # each worker below gets a core to itself
    run("nbdev-test")
    run("pytest", "--quiet", "--numprocesses", "auto")
