"""Every `sh` and `python` block of the manual runs, page by page, in order."""

import re
import shlex
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from cardfast import Recipe
from cardfast.recipe.choices import recipe_names

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), ROOT / "data" / "README.md"]
BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_snippets(page, cli):
    shutil.copytree(ROOT / "data", "data")
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code, names)
        elif language == "toml":
            Path(code.splitlines()[0].removeprefix("# ")).write_text(code)
        else:
            for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
                done = cli(*arguments)
                assert program == "cardfast" and done.status == 0, done.err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_setting_and_recipe_is_documented():
    text = (ROOT / "docs" / "recipes.md").read_text()
    assert [name for name in [*asdict(Recipe()), *recipe_names()] if f"`{name}`" not in text] == []


def test_ci_runs_the_readmes_test_command():
    assert (ROOT / ".ci" / "run").read_text().splitlines()[-1] in (ROOT / "README.md").read_text()
