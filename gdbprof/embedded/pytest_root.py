"""Keep the FILE of `--gdbprof FILE` from choosing pytest's configuration.

pytest looks for its configuration before it loads plugins. It does not know the flag yet, so it
takes a FILE that is left from the last run for a test's path, and searches from there.
"""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import pytest

_FLAG = "--gdbprof"
_MARKS_OF_A_ROOT = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg", "setup.py"),
)


def restore_configuration(config: pytest.Config) -> None:
    """If FILE has misled pytest, start it again with `--gdbprof=FILE`. No conftest has run yet."""
    given, folder = config.known_args_namespace, config.invocation_params.dir
    typed = list(map(str, config.invocation_params.args))
    preset = shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
    if _FLAG not in (*typed, *preset) or given.inifilename:
        return
    tests = [folder / str(each).partition("::")[0] for each in given.file_or_dir]
    if not misleads(folder / given.gdbprof, tests, folder):
        return
    if _FLAG in preset or not _is_the_command(typed):
        raise pytest.UsageError(
            f"pytest has taken {given.gdbprof} for a test's path, and so has looked for its "
            f"configuration in the wrong folder. Write {_FLAG}={given.gdbprof} instead."
        )
    words, joined = iter(typed), []
    for word in words:
        joined.append(f"{word}={next(words, '')}" if word == _FLAG else word)
    sys.stdout.flush()
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1 : -len(typed)], *joined])


def misleads(file: Path, tests: Sequence[Path], folder: Path) -> bool:
    """Could pytest, run in `folder`, find another root with `file` among the paths than without?"""
    if not os.path.exists(file):
        return False
    found = [Path(os.path.abspath(each)) for each in (*tests, file) if os.path.exists(each)]
    *others, own = [each if each.is_dir() else each.parent for each in found]
    right, wrong = (Path(os.path.commonpath(each)) for each in (others or [folder], [*others, own]))
    if roots := _roots_above(right):
        return roots != _roots_above(wrong)
    return right != wrong and bool(_roots_above(wrong) or not wrong.is_relative_to(folder))


def _roots_above(start: Path) -> list[Path]:
    folders = start, *start.parents
    return [each for each in folders if any(os.path.isfile(each / n) for n in _MARKS_OF_A_ROOT)]


def _is_the_command(typed: list[str]) -> bool:
    """True if pytest is the program itself. One that calls `pytest.main` must not be rerun."""
    program = Path(sys.argv[0])
    is_pytest = program.match("pytest/__main__.py") or program.name in ("pytest", "py.test")
    return is_pytest and sys.argv[1:] == typed == sys.orig_argv[-len(typed) :]
