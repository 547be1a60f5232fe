"""The rules of docs/architecture.md, and the public API as editors see it."""

import ast
import subprocess
import sys
from dataclasses import fields
from importlib.util import resolve_name
from pathlib import Path
from typing import get_args

import pytest
from mypy import api as mypy

import cardfast
from cardfast.recipe.keywords import Keywords

PACKAGE = Path(cardfast.__file__).parent
WITHOUT_TORCH = ["errors", "imports", "files", "outputs", "curves", "task", "recipe", "data", "results", "serving"]
WITHOUT_TORCH += ["labelling"]
WITHOUT_FASTAI = ["accelerate", "augment", "models", "training", "runs", "plain"]
ROWS = [*WITHOUT_TORCH, *WITHOUT_FASTAI, "fastai_loop", "exporting", "learning", "workflows", "arguments", "cli"]


def modules(row):
    return sorted((PACKAGE / row).rglob("*.py")) or [PACKAGE / f"{row}.py"]


def name_of(file):
    return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts)


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield resolve_name("." * node.level + (node.module or ""), name_of(file).rpartition(".")[0])
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("row", ROWS)
def test_a_package_imports_only_from_above(row):
    above = set(ROWS[: ROWS.index(row) + 1]) - ({"plain"} if row == "fastai_loop" else set())
    for file in modules(row):
        for name in imports_of(file):
            assert not name.startswith("cardfast.") or name.split(".")[1] in above, f"{file} imports {name}"


@pytest.mark.parametrize(("rows", "barred"), [(WITHOUT_TORCH, "torch"), (WITHOUT_FASTAI, "fastai")])
def test_heavy_libraries_stay_out(rows, barred):
    names = [name_of(file) for row in rows for file in modules(row)]
    names += ["cardfast.workflows.report", "cardfast.workflows.audit", "cardfast.workflows.train"]
    code = f"import sys, {', '.join(names)}; sys.exit({barred!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_reference_loop_uses_only_torch_and_torchvision():
    packages = {name.partition(".")[0] for name in imports_of(PACKAGE / "plain/reference.py")}
    assert packages - sys.stdlib_module_names == {"torch", "torchvision"}


def test_every_public_name_is_callable_and_no_module():
    for name in dir(cardfast):
        assert callable(getattr(cardfast, name)) and not (PACKAGE / name).exists()
        assert not (PACKAGE / f"{name}.py").exists()


def test_the_keywords_are_the_settings():
    def simplest(kind):
        return str if str in get_args(kind) else tuple if get_args(kind) else kind

    kinds = {setting.name: type(setting.default) for setting in fields(cardfast.Recipe) if setting.name != "model"}
    declared = {name: simplest(kind) for name, kind in Keywords.__annotations__.items()}
    assert declared == kinds | {"size": str}


def test_a_type_checker_sees_the_public_api(monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(PACKAGE.parent))
    wrong = ["cardfast.trian", 'cardfast.train("photos", epochs="3")', 'cardfast.audit("photos").leeks']
    right = [f"cardfast.{name}" for name in dir(cardfast)]
    Path("user.py").write_text("\n".join(["import cardfast", *wrong, *right]))
    output, _, _ = mypy.run(["user.py", "--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"])
    assert [line.split(":")[1] for line in output.splitlines() if ": error:" in line] == ["2", "3", "4"], output
    assert (PACKAGE / "py.typed").exists()
