"""Generate `cardfast/` from `nbs/`. With --check, fail if that changed anything."""

import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parent.parent


def run(tool: str, *arguments: str) -> None:
    """Run a tool of this Python environment at the top of the checkout."""
    subprocess.run([Path(sysconfig.get_path("scripts"), tool), *arguments], cwd=ROOT, check=True)


def modules() -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in (ROOT / "cardfast").rglob("*.py")}


def generate() -> list[Path]:
    """Write every module afresh, since nbdev leaves orphans, and return those that changed."""
    before = modules()
    for path in before:
        path.unlink()
    run("nbdev-export")
    run("ruff", "check", "--quiet", "--select", "I", "--fix", "cardfast")
    run("ruff", "format", "--quiet", "cardfast")
    after = modules()
    return sorted(path for path in before | after if before.get(path) != after.get(path))


if __name__ == "__main__":
    changed = generate()
    if changed and "--check" in sys.argv:
        sys.exit(f"These modules were not what the notebooks generate: {', '.join(map(str, changed))}")
