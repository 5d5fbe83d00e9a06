"""Find a gdb, and say how to start it so that it does only what it is told."""

from __future__ import annotations

import grp
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from gdbprof.model.errors import GdbprofError
from gdbprof.model.log import ignored

OLDEST = 10
_DEFAULT, _MULTIARCH = "gdb", "gdb-multiarch"
_INSTALLERS = {"apt": "apt install", "dnf": "dnf install", "zypper": "zypper install"}
_INSTALLERS |= {"pacman": "pacman -S", "apk": "apk add"}


def own_folder() -> Path:
    """The folder in which a user without root can install a gdb for gdbprof."""
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return Path(data, "gdbprof/gdb")


def find(name: str, for_any_processor: bool = False) -> str:
    """Find gdb's path. By default, one installed for gdbprof is preferred to the system's."""
    places = [name]
    if name == _DEFAULT:
        beside = Path(sys.prefix, "bin", name)  # in a conda environment that is not active
        places = [*[_MULTIARCH] * for_any_processor, f"{own_folder()}/bin/gdb", name, str(beside)]
    for path in filter(None, map(shutil.which, places)):
        return os.path.abspath(path)
    raise GdbprofError(f"There is no program `{name}`; gdbprof needs gdb.", remedy(is_missing=True))


def remedy(is_missing: bool = False) -> str:
    """How to get a working gdb.

    The system's package is suggested only to an administrator without one.
    """
    client = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    command = f"{client or 'micromamba'} create -y -p {shlex.quote(str(own_folder()))}"
    command = f"`{command} -c conda-forge gdb`, which needs no root"
    if not client:
        command += " (micromamba is a single file; see its manual)"
    installer = next(filter(shutil.which, _INSTALLERS), None)
    if is_missing and installer and _is_administrator():
        command = f"`{'sudo ' * bool(os.geteuid())}{_INSTALLERS[installer]} gdb`"
    return f"Install gdb with {command}; gdbprof will find it. Or name a gdb with --gdb PATH."


def _is_administrator() -> bool:
    groups = set()
    for number in os.getgroups():
        with ignored(KeyError):
            groups.add(grp.getgrgid(number).gr_name)
    return not os.geteuid() or bool(groups & {"sudo", "wheel", "admin"})


def lacks_processor(path: str, processor: str) -> GdbprofError:
    return GdbprofError(
        f"The target is for {processor}, which {path} cannot read.",
        f"Install {_MULTIARCH} (`sudo apt install {_MULTIARCH}`), or name a gdb for that"
        " processor with --gdb PATH.",
    )


def environment(debuginfod: bool) -> dict[str, str]:
    """gdb's environment.

    PYTHONHOME would break gdb's Python, and PYTHONPATH would run code in it.
    """
    dropped = ("PYTHON", "GDB") if debuginfod else ("PYTHON", "GDB", "DEBUGINFOD")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return {**kept, "PYTHONNOUSERSITE": "1", "PYTHONDONTWRITEBYTECODE": "1", "LC_ALL": "C.UTF-8"}


def version(banner: str, path: str) -> tuple[int, int]:
    """Parse gdb's version from its banner. Raises GdbprofError if it is too old."""
    found = re.match(r"GNU gdb (?:\(.*?\) )?\D*(\d+)\.(\d+)", banner)
    if not found:
        raise GdbprofError(f"{path} does not behave like gdb.", remedy())
    if int(found[1]) < OLDEST:
        raise GdbprofError(
            f"{path} is gdb {found[1]}.{found[2]}; gdbprof needs {OLDEST} or later.", remedy()
        )
    return int(found[1]), int(found[2])


def diagnose(path: str) -> GdbprofError:
    """Find out why a gdb did not start."""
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
            return GdbprofError(f"{path} does not start: {done.stderr.strip()[-300:]}", remedy())
        version(done.stdout, path)
    except GdbprofError as error:
        return error
    except (OSError, subprocess.TimeoutExpired) as error:
        return GdbprofError(f"{path} does not start: {error}.", remedy())
    return GdbprofError(f"{path} ended or hung while it was starting.", remedy())
