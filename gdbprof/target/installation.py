"""Find the build behind a `python` command or library, and make its layout without a process."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Sequence

from gdbprof.cpython.layout import Layout
from gdbprof.errors import GdbprofError
from gdbprof.target import layout_sources, maps
from gdbprof.target.build import Build, describe, is_cpython
from gdbprof.target.debug_files import find_debug_file
from gdbprof.target.files import open_elf, open_regular
from gdbprof.target.headers import from_headers

# Runs on 2.7 too.
_PRINT_MAPS = "import os; os.write(1, open('/proc/self/maps', 'rb').read())"


def find_build(python: str, debug_dirs: Sequence[str] = ()) -> Build:
    """`python` is a file that holds the interpreter, or a command that runs one."""
    path = shutil.which(python) or python
    if not os.path.isfile(path):
        raise GdbprofError(f"There is no {python}.", "Name a python command or a libpython file.")
    if build := _build_in(os.path.realpath(path), debug_dirs):
        return build
    # A launcher, a shim or an executable with a shared libpython: ask it what it loads.
    try:
        printed = subprocess.run(
            [path, "-S", "-c", _PRINT_MAPS],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        printed = b""
    for mapping in maps.parse_code(printed):
        if build := _build_in(mapping.path, debug_dirs):
            return build
    raise GdbprofError(
        f"{python} is not CPython, and does not start it.",
        "Name a python command or a libpython file.",
    )


def _build_in(path: str, debug_dirs: Sequence[str]) -> Build | None:
    elf = open_elf(open_regular(path))
    if elf and elf.is_for_this_cpu and is_cpython(elf):
        return describe(elf, find_debug_file(elf, path, "", debug_dirs), path)
    if elf:
        elf.close()
    return None


def best_layout(build: Build, include: str | None = None) -> Layout:
    """`include` is the folder of the build's headers, if the user has named it."""
    if layout := (not include and layout_sources.from_dwarf(build)) or from_headers(build, include):
        return layout
    if include:
        raise GdbprofError(
            f"The headers in {include} do not compile, or are not those of Python {build}.",
            "Name the folder of this build's Python.h, and have a C compiler as `cc` or in CC.",
        )
    for layout in layout_sources.candidates(build):
        return layout
    raise GdbprofError(
        f"{build.path} (Python {build}) has no debug information, and no shipped table fits it.",
        "Install its debug package, or name the folder of its debug files with --debug-dir; or "
        "install its headers and a C compiler.",
    )
