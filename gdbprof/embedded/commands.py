"""Run gdbprof's commands from inside a program, which then imports none of their code."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gdbprof.model.errors import GdbprofError

_BOOT = (
    "import sys; sys.path += sys.argv.pop(1).split('\\n'); from gdbprof.cli import main;"
    " main.main()"
)
_HOME = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


class Command(NamedTuple):
    argv: list[str]
    environment: dict[str, str]


def own_command(*arguments: str) -> Command:
    """How to run `gdbprof ARGUMENTS`: with this program's Python if there is one."""
    environment = dict(os.environ)
    if python := _own_python():
        # The program's folders come last, so that its modules cannot hide the standard library's.
        paths = "\n".join(filter(None, map(str, [*sys.path, _HOME])))
        return Command([python, "-I", "-X", "utf8", "-c", _BOOT, paths, *arguments], environment)
    if not (installed := shutil.which("gdbprof")):
        raise GdbprofError(
            f"This program ({sys.executable}) has no Python executable to run gdbprof with.",
            "Install gdbprof on this machine too, so that the command `gdbprof` is on PATH.",
        )
    for name in "PYTHONHOME", "PYTHONPATH":
        environment.pop(name, None)
    if getattr(sys, "frozen", False):  # PyInstaller has put the bundle's libraries first
        environment["LD_LIBRARY_PATH"] = environment.get("LD_LIBRARY_PATH_ORIG", "")
    return Command([installed, *arguments], {**environment, "PYTHONUTF8": "1"})


def _own_python() -> str | None:
    """Find a Python like this one. If Python is embedded, `sys.executable` cannot be trusted."""
    if getattr(sys, "frozen", False):
        return None
    named = sys.executable if "python" in os.path.basename(sys.executable or "") else ""
    with contextlib.suppress(OSError):
        if os.path.samefile(named, "/proc/self/exe"):
            return named
    name = "python{}.{}".format(*sys.version_info) + "t" * ("t" in sys.abiflags)
    beside = [os.path.join(prefix, "bin", name) for prefix in (sys.prefix, sys.base_exec_prefix)]
    return next((path for path in (*beside, named) if os.access(path, os.X_OK)), None)


def report(recordings: Sequence[Path], *flags: str) -> str:
    """What `gdbprof report` prints."""
    argv, environment = own_command("report", *flags, "--", *map(str, recordings))
    done = subprocess.run(
        argv, env=environment, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8"
    )
    # Where SIGCHLD is ignored, every status reads as zero.
    if done.returncode or "Error: " in done.stderr:
        problem, _, remedy = done.stderr.rpartition("Error: ")[2].strip().partition("\n")
        raise GdbprofError(problem, remedy)
    return done.stdout
