"""The script named `py-spy` that runs the stand-in, and how to tell it from the real program.

Callers run it under `sudo -n`, or with a target's own environment. So it names its interpreter,
its packages and gdb by their whole paths, and takes nothing from the environment.
"""

from __future__ import annotations

import os
import shlex
import shutil
import site
import sys
from collections.abc import Iterator
from pathlib import Path

from gdbprof.elf.file import open_regular
from gdbprof.model.errors import GdbprofError
from gdbprof.model.log import ignored

NAME = "py-spy"
KEPT_NAME = "py-spy.real"  # of the program that --force has replaced
_HEAD = "#!/bin/sh\n# gdbprof's stand-in for py-spy, written by `gdbprof py-spy --install`.\n"
# A caller may send SIGINT as soon as `record` has started. It waits until there is a handler.
_PROGRAM = """
import signal, site, sys
if sys.argv[1:2] == ["record"]:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
for folder in {folders!a}:
    site.addsitedir(folder)
sys.argv[1:1] = {words!a}
from gdbprof.cli.main import main
main()
"""


def is_standin(path: str | Path) -> bool:
    with ignored(OSError):
        if stream := open_regular(os.path.realpath(path)):
            with stream:
                return stream.read(len(_HEAD)) == _HEAD.encode()
    return False


def real_programs(folders: list[str]) -> Iterator[str]:
    """The programs in these folders that are py-spy itself."""
    found = (shutil.which(name, path=folder) for folder in folders for name in (NAME, KEPT_NAME))
    return (program for program in found if program and not is_standin(program))


def script(gdb: str) -> str:
    """The script's text. It names gdbprof's folders, since `-I` ignores PYTHONPATH."""
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    folders = [*filter(None, given), *[site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)]
    found = shutil.which(gdb)
    program = _PROGRAM.format(
        folders=[os.path.abspath(folder) for folder in folders if os.path.isdir(folder)],
        words=[NAME, *(["--gdb", os.path.abspath(found)] if found else [])],
    )
    return f'{_HEAD}exec {shlex.join([sys.executable, "-I", "-B", "-c", program])} "$@"\n'


def install(folder: Path, gdb: str, force: bool) -> Path | None:
    """Write the script. Returns where the program that had its name is now, if there was one."""
    path, kept = folder / NAME, folder / KEPT_NAME
    is_taken = os.path.lexists(path) and not is_standin(path)
    if is_taken and not force:
        raise GdbprofError(
            f"{path} exists, and is not gdbprof's stand-in.",
            f"Name another folder and put it first on PATH, or add --force to rename it to {kept}.",
        )
    draft = folder / f".{NAME}-{os.urandom(6).hex()}.tmp"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o755)) as out:
            out.write(os.fsencode(script(gdb)))
        if is_taken:
            path.replace(kept)
        draft.replace(path)
    except OSError as error:
        raise GdbprofError(
            f"Cannot write {path}: {error.strerror}.", "Name a writable folder with --install."
        ) from None
    finally:
        with ignored(OSError):
            draft.unlink(missing_ok=True)
    return kept if is_taken else None
