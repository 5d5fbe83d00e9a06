"""Make the layout of an installed Python without a process: from its DWARF or its headers."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from gdbprof.builds import layout_sources
from gdbprof.builds.build import Build, describe, is_cpython
from gdbprof.cpython.fields import SOURCES
from gdbprof.cpython.layout import Layout, Origin
from gdbprof.elf.debug_files import find_debug_file
from gdbprof.elf.file import open_elf, open_regular
from gdbprof.linux import maps
from gdbprof.model.errors import GdbprofError
from gdbprof.model.log import ignored

# Runs on 2.7 too.
_PRINT_MAPS = "import os; os.write(1, open('/proc/self/maps', 'rb').read())"
# Each version has some of these.
_HEADERS = (
    *("frameobject.h", "internal/pystate.h", "pycore_pystate.h", "pycore_runtime.h"),
    *("pycore_interp.h", "pycore_frame.h", "pycore_interpframe.h", "pycore_code.h"),
    *("pycore_genobject.h", "pycore_dict.h", "pycore_moduleobject.h", "pycore_long.h"),
    "dict-common.h",
)


def find_build(python: str, debug_dirs: Sequence[str] = ()) -> Build:
    """Find a build. `python` is a file that holds the interpreter, or a command that runs one."""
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
    if elf and elf.is_supported and is_cpython(elf):
        return describe(elf, find_debug_file(elf, path, "", debug_dirs), path)
    if elf:
        elf.close()
    return None


def best_layout(build: Build, include: str | None = None) -> Layout:
    """The best available layout. `include` is the folder of the build's headers, if given."""
    if layout := (not include and layout_sources.from_dwarf(build)) or from_headers(build, include):
        return layout
    if include:
        raise GdbprofError(
            f"The headers in {include} do not compile, or are not those of Python {build}.",
            "Name the folder of this build's Python.h, and install a C compiler as `cc` or set CC.",
        )
    for layout in layout_sources.candidates(build):
        return layout
    raise GdbprofError(
        f"{build.path} (Python {build}) has no debug information, and no shipped table fits it.",
        "Install its debug package, or name the folder of its debug files with --debug-dir; or "
        "install its headers and a C compiler.",
    )


def from_headers(build: Build, include: str | None = None) -> Layout | None:
    """Compile a layout from headers. None without a C compiler, or headers of this very build."""
    for folder in [Path(include)] if include else _usual_folders(build):
        with tempfile.TemporaryDirectory(prefix="gdbprof-") as scratch:
            elf = open_elf(open_regular(_compile(build, folder, Path(scratch))))
        if elf:
            with contextlib.closing(elf):
                described = dataclasses.replace(build, elf=elf, debug_file=None)
                if layout := layout_sources.from_dwarf(described, cache=False):
                    return dataclasses.replace(layout, origin=Origin.HEADERS)
    return None


def _usual_folders(build: Build) -> Iterator[Path]:
    """The build is in PREFIX/bin, PREFIX/lib or PREFIX/lib/ARCHITECTURE."""
    major, minor, _ = build.version
    for prefix in list(Path(build.path).parents)[1:3]:
        for folder in sorted(prefix.glob(f"include/python{major}.{minor}*")):
            if re.fullmatch(rf"python{major}\.{minor}[a-z_]*", folder.name):
                yield folder


def _compile(build: Build, folder: Path, scratch: Path) -> str:
    source, library = scratch / SOURCES[0], scratch / "types.so"
    source.write_text("\n".join(_source_lines(build)) + "\n")
    folders = folder, folder / "internal", folder / "internal/mimalloc"
    command = [
        *shlex.split(os.environ.get("CC") or "cc"),
        *("-g", "-fno-eliminate-unused-debug-types", "-shared", "-fPIC", "-w"),
        *(f"-I{each}" for each in folders),
        *(str(source), "-o", str(library)),
    ]
    with ignored(OSError, subprocess.TimeoutExpired):
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
    return str(library)


def _source_lines(build: Build) -> Iterator[str]:
    yield from ("#define Py_BUILD_CORE 1", "#include <Python.h>")
    agreements = {
        "(PY_VERSION_HEX >> 8)": int.from_bytes(bytes(build.version), "big"),
        "defined(Py_DEBUG)": build.debug,
        "defined(Py_TRACE_REFS)": build.trace_refs,
        "defined(Py_GIL_DISABLED)": build.free_threaded,
    }
    for expression, value in agreements.items():
        yield from (f"#if {expression} != {value:d}", "#error another build's headers", "#endif")
    for header in _HEADERS:
        yield from (f"#if __has_include(<{header}>)", f"#include <{header}>", "#endif")
