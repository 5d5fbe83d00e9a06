"""Whose code a frame is: the system's, a runtime's, or the import machinery's."""

from __future__ import annotations

import re
from functools import lru_cache

from gdbprof.model.frames import Frame, Kind

_SYSTEM = re.compile(
    r"(?:lib(?:c|m|mvec|pthread|dl|rt|util|gcc_s|stdc\+\+|c\+\+|c\+\+abi|unwind|ffi)|ld)[-.]"
    r"|\[vdso\]|\[?kernel"
)
_INTERPRETER = re.compile(r"(?:lib)?python[\d.]*[dmtu]*(?:-dbg)?(?:\.so[\d.]*)?$")
_OPENMP = re.compile(r"lib[gi]?omp5?[-.]")
_BLAS = re.compile(r"lib\w*(?:openblas|blas\b)")


def _base(path: str) -> str:
    return path.rpartition("/")[2]


@lru_cache(maxsize=4096)
def is_system(library: str) -> bool:
    """True for the C library and similar ones, which every thread passes through."""
    return bool(_SYSTEM.match(_base(library)))


def is_interpreter(library: str) -> bool:
    return bool(_INTERPRETER.match(_base(library)))


@lru_cache(maxsize=4096)
def is_openmp(library: str) -> bool:
    return bool(_OPENMP.match(_base(library)))


@lru_cache(maxsize=4096)
def is_blas(library: str) -> bool:
    return bool(_BLAS.match(_base(library)))


def is_nameless(name: str, library: str) -> bool:
    """True if a frame has no symbol, and is named after its library and its offset there."""
    return bool(library) and name.startswith(_base(library) + "+0x")


def is_importlib(frame: Frame) -> bool:
    return frame.kind is Kind.PYTHON and (
        frame.file.startswith(("<frozen importlib._bootstrap", "<frozen zipimport"))
        or frame.file.endswith(("importlib/_bootstrap.py", "importlib/_bootstrap_external.py"))
    )
