"""The import rules of docs/architecture.md."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import cardfast

PACKAGE = Path(cardfast.__file__).parent
ROWS = ["collector", "errors", "files", "outputs", "recipe"]
ROWS += ["data", "results", "serving", "training", "plain", "learning", "workflows"]


def modules(row):
    return sorted((PACKAGE / row).glob("*.py")) or [PACKAGE / f"{row}.py"]


@pytest.mark.parametrize("row", ROWS)
def test_a_package_imports_only_from_above(row):
    allowed = set(ROWS[: ROWS.index(row) + 1]) - ({"plain"} if row == "learning" else set())
    for file in modules(row):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                package = ".".join(file.relative_to(PACKAGE.parent).parent.parts)
                name = resolve_name("." * node.level + (node.module or ""), package)
                assert not name.startswith("cardfast.") or name.split(".")[1] in allowed, f"{file} imports {name}"


@pytest.mark.parametrize(("last", "barred"), [("serving", "torch"), ("plain", "fastai")])
def test_heavy_libraries_stay_out(last, barred):
    files = [file for row in ROWS[: ROWS.index(last) + 1] for file in modules(row)]
    names = [".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts) for file in files]
    code = f"import sys, {', '.join(names)}; sys.exit({barred!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_public_name_is_callable_and_no_module():
    assert all(callable(getattr(cardfast, name)) and not list(PACKAGE.glob(f"{name}*.py")) for name in dir(cardfast))
