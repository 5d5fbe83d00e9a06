"""The wheel, for tests of an install away from the checkout."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.live.binaries import run

ROOT = Path(__file__).parents[2]
PACKAGES = {
    "gdbprof": "gdbprof",
    "gdb_scripts": "gdbprof/gdb_scripts",
    "layouts": "gdbprof/layouts",
}


@pytest.fixture(scope="session")
def tree(tmp_path_factory):
    """A copy, so that building leaves nothing in the checkout."""
    tree = tmp_path_factory.mktemp("tree")
    for name in PACKAGES:
        shutil.copytree(
            ROOT / name, tree / name, ignore=shutil.ignore_patterns("__pycache__", "*.so")
        )
    for name in "pyproject.toml", "setup.py", "README.md":
        shutil.copy(ROOT / name, tree)
    return tree


@pytest.fixture(scope="session")
def wheel(tree, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    source = shutil.copytree(tree, folder / "source")
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, source)
    return next(folder.glob("gdbprof-*.whl"))
