"""Get the DWARF of a stripped build's structures by compiling its installed headers."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gdbprof.cpython.fields import SOURCES
from gdbprof.cpython.layout import Layout
from gdbprof.target import layout_sources
from gdbprof.target.build import Build
from gdbprof.target.files import open_elf, open_regular

FROM_HEADERS = "its headers"
# Each version has some of these.
_HEADERS = (
    *("frameobject.h", "internal/pystate.h", "pycore_pystate.h", "pycore_runtime.h"),
    *("pycore_interp.h", "pycore_frame.h", "pycore_interpframe.h", "pycore_code.h"),
    *("pycore_genobject.h", "pycore_dict.h", "pycore_moduleobject.h", "pycore_long.h"),
    "dict-common.h",
)


def from_headers(build: Build, include: str | None = None) -> Layout | None:
    """None without a C compiler, or without headers of just this version and kind of build."""
    for folder in [Path(include)] if include else _usual_folders(build):
        with tempfile.TemporaryDirectory(prefix="gdbprof-") as scratch:
            elf = open_elf(open_regular(_compile(build, folder, Path(scratch))))
        if elf:
            with contextlib.closing(elf):
                described = dataclasses.replace(build, elf=elf, debug_file=None)
                if layout := layout_sources.from_dwarf(described, cache=False):
                    return dataclasses.replace(layout, source=FROM_HEADERS)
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
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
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
