"""The notebooks are the textbook. `nbdev-test` runs them; this holds what a reader sees."""

import ast
import re
from pathlib import Path

import nbformat
import pytest

NBS = Path(__file__).parent.parent / "nbs"
NOTEBOOKS = [path for path in sorted(NBS.rglob("*.ipynb")) if ".ipynb_checkpoints" not in path.parts]
MOST_BYTES = 120_000


def cells_of(path, kind):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == kind]


@pytest.mark.parametrize("path", [path for path in NOTEBOOKS if path.stem != "main"], ids=lambda path: path.stem)
def test_each_public_thing_has_an_example_with_its_output(path):
    code = cells_of(path, "code")
    examples = [cell for cell in code if not cell.source.startswith("#|")]
    assert any(cell.outputs for cell in examples), "run tools/run_notebooks.py"
    assert all(cell.execution_count for cell in examples), "run tools/run_notebooks.py"

    exported = ast.parse("\n".join(cell.source for cell in code if cell.source.startswith("#| export")))
    public = [node.name for node in exported.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    shown = set(re.findall(r"\w+", "\n".join(cell.source for cell in examples)))
    assert [name for name in public if not name.startswith("_") and name not in shown] == []


def test_notebooks_are_small_and_name_no_machine():
    for path in NOTEBOOKS:
        most = 3 * MOST_BYTES if path.parent.name == "tutorials" else MOST_BYTES
        assert path.stat().st_size < most, path
        assert not re.search(r"site-packages|/tmp/|/home/\w+/|/Users/", path.read_text(encoding="utf-8")), path


def test_the_index_lists_every_notebook():
    listed = re.findall(r"\]\((\S+\.ipynb)\)", (NBS / "README.md").read_text(encoding="utf-8"))
    assert sorted(listed) == sorted(path.relative_to(NBS).as_posix() for path in NOTEBOOKS)


def test_links_between_notebooks():
    for path in NOTEBOOKS:
        text = "\n".join(cell.source for cell in cells_of(path, "markdown"))
        targets = re.findall(r"\]\((?!https?:)([^)#]+)", text)
        assert [target for target in targets if not (path.parent / target).exists()] == [], path
