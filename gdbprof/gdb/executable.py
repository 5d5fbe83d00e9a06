"""Find a gdb, and say how to start it so that it does only what it is told."""

from __future__ import annotations

import os
import re
import shutil
import subprocess

from gdbprof.model.errors import GdbprofError

OLDEST = 10
INSTALL = (
    "Install one with `sudo apt install gdb`, `sudo dnf install gdb` or `conda install -c "
    "conda-forge gdb`, or name another with --gdb PATH."
)


def find(name: str) -> str:
    if path := shutil.which(name):
        return os.path.abspath(path)
    raise GdbprofError(f"There is no program `{name}`; gdbprof needs gdb.", INSTALL)


def environment(debuginfod: bool) -> dict[str, str]:
    """The user's PYTHONHOME would break gdb's own Python, and PYTHONPATH would run code in it."""
    dropped = ("PYTHON", "GDB") if debuginfod else ("PYTHON", "GDB", "DEBUGINFOD")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return {**kept, "PYTHONNOUSERSITE": "1", "PYTHONDONTWRITEBYTECODE": "1", "LC_ALL": "C.UTF-8"}


def version(banner: str, path: str) -> tuple[int, int]:
    """From the first line that gdb prints of itself. Refuses one that is too old."""
    found = re.match(r"GNU gdb (?:\(.*?\) )?\D*(\d+)\.(\d+)", banner)
    if not found:
        raise GdbprofError(f"{path} does not behave like gdb.", INSTALL)
    if int(found[1]) < OLDEST:
        raise GdbprofError(
            f"{path} is gdb {found[1]}.{found[2]}; gdbprof needs {OLDEST} or later.", INSTALL
        )
    return int(found[1]), int(found[2])


def diagnose(path: str) -> GdbprofError:
    """Why a gdb did not come up."""
    try:
        done = subprocess.run(
            [path, "-nx", "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=10,
            env=environment(debuginfod=False),
        )
        if done.returncode and done.stderr:
            return GdbprofError(f"{path} does not start: {done.stderr.strip()[-300:]}", INSTALL)
        version(done.stdout, path)
    except GdbprofError as error:
        return error
    except (OSError, subprocess.TimeoutExpired) as error:
        return GdbprofError(f"{path} does not start: {error}.", INSTALL)
    return GdbprofError(f"{path} ended or hung while it was starting.", INSTALL)
