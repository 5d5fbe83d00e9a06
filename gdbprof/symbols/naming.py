"""Turn what gdb and the symbol table say of an address into frames that read well.

A mangled name is preferred to the one in the debug information, so that a function reads the same
with and without that, and keeps its scopes after link-time optimisation.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gdbprof.gdb.resolver import Call
from gdbprof.model.frames import Frame, Kind, Piece, clean_text
from gdbprof.symbols.cython_code import CythonCode
from gdbprof.symbols.names.compiled import mypyc_function
from gdbprof.symbols.names.cpp import clone_suffix, short_name, without_clone_suffix
from gdbprof.symbols.names.fortran import fortran_name
from gdbprof.symbols.names.numba import numba_function
from gdbprof.symbols.names.rust import demangle_legacy, short_rust_name, without_hashes
from gdbprof.symbols.names.torch import operator_name

NO_CALL = Call("", "", "", 0, 0)
_MAX_NAMES = 20_000
_MAX_FOLDED = 3  # names that are spelled out
_MANGLED = ("_Z", "_R", "cfunc._Z", "__gufunc__.")
_API = re.compile(r"_?Py[A-Z_]\w*")  # Py_DECREF and the like, inlined into extensions
# In these libraries, several names for one function are deliberate aliases.
_SYSTEM = re.compile(r"(?:lib(?:c|m|mvec|pthread|dl|rt|gomp|omp|gcc_s)|ld)[-.]|\[vdso\]")


class Named(NamedTuple):
    frame: Frame
    piece: Piece | None = None


class Naming:
    def __init__(self, path: str, demangle: Callable[[str], str], cython: CythonCode) -> None:
        self._path = path
        self._demangle = demangle
        self._cython = cython
        self._is_system = bool(_SYSTEM.match(os.path.basename(path)))
        self._names: dict[str, tuple[str, str]] = {}

    def frames(self, calls: Sequence[Call], symbols: Sequence[str], nameless: str) -> list[Named]:
        """The frames at an address. `symbols` are all that cover the address, the best first."""
        outer, *inlined = calls or [NO_CALL]
        if folded := self._folded(symbols):
            return [Named(folded)]
        name = _outer_name(outer, symbols[0] if symbols else "")
        frames = [self._frame(name, outer, False) if name else Named(self.plain(nameless, outer))]
        frames += [self._frame(_own_name(call), call, True) for call in inlined if call.name]
        return frames

    def stub(self, target: str) -> Frame:
        short, whole = self._read(target)
        return self.plain(f"{short}@plt")._replace(
            full_name=f"{whole}@plt" if whole != short else "", plumbing=bool(_API.fullmatch(short))
        )

    def plain(self, name: str, call: Call = NO_CALL) -> Frame:
        file = clean_text(os.path.normpath(call.file)) if call.file else ""
        return Frame(Kind.NATIVE, name, file, call.line if file else 0, call.first_line, self._path)

    def _frame(self, name: str, call: Call, inlined: bool) -> Named:
        if function := numba_function(name):
            frame = self.plain(function.name, call)._replace(
                full_name=function.full_name, inlined=inlined
            )
            return Named(frame, Piece(function.qualified, function.stage))
        short, whole = self._read(name)
        frame = self.plain(short, call)._replace(
            full_name=whole if whole != short else "",
            inlined=inlined,
            plumbing=inlined and bool(_API.fullmatch(short)),
        )
        suffix = _telling_suffix(name)
        is_split = suffix.startswith(".part.")
        if function := mypyc_function(short):
            frame = frame._replace(name=function.name, full_name=function.full_name)
            return Named(frame, Piece(function.qualified, function.stage))
        if not frame.plumbing:
            frame, function = self._cython.translate(frame, suffix)
        if function:
            return Named(frame, Piece(function.qualified, function.stage, is_split))
        return Named(frame, Piece(whole.removesuffix(suffix), is_split=True) if is_split else None)

    def _folded(self, symbols: Sequence[str]) -> Frame | None:
        """One frame for identical functions that the linker has folded, naming all of them.

        The debug information describes only one of them, so its lines are not used.
        """
        if len(symbols) < 2 or self._is_system:
            return None
        frames = [self._frame(symbol, NO_CALL, False).frame for symbol in symbols[:50]]
        names = sorted({frame.name for frame in frames})
        if len(names) < 2 or all(frame.plumbing for frame in frames) or _are_aliases(symbols):
            return None
        more = ["..."] if len(names) > _MAX_FOLDED else []
        return self.plain(" | ".join(names[:_MAX_FOLDED] + more))._replace(
            kind=frames[0].kind, full_name=" | ".join(names) if more else ""
        )

    def _read(self, name: str) -> tuple[str, str]:
        """The short name and the whole one."""
        if name not in self._names:
            if len(self._names) >= _MAX_NAMES:
                self._names.clear()
            bare = without_clone_suffix(name)
            legacy = demangle_legacy(bare)
            whole = legacy or fortran_name(bare) or self._demangle(bare)
            if legacy or (bare.startswith("_R") and whole != bare):
                whole = without_hashes(whole)
                self._names[name] = short_rust_name(whole), whole
            else:
                short = short_name(whole).removeprefix("__GI_")
                self._names[name] = operator_name(short) or short, whole + _telling_suffix(name)
        return self._names[name]


def _own_name(call: Call) -> str:
    return call.linkage if call.linkage.startswith(_MANGLED) else call.name


def _outer_name(call: Call, symbol: str) -> str:
    """The name of the outermost call. Empty if nothing names this very function."""
    if symbol and (
        symbol.startswith(_MANGLED)
        or call.file.endswith(".rs")
        or not call.name
        or call.name.startswith("__GI_")  # glibc's internal aliases
    ):
        return symbol
    return without_clone_suffix(_own_name(call)) + clone_suffix(symbol or call.name)


def _telling_suffix(name: str) -> str:
    """The clone suffix, if it marks a piece that the function itself calls."""
    found = re.search(r"\.(?:part|_omp_fn)\.\d+|\.omp_outlined", clone_suffix(name))
    return found[0] if found else ""


def _are_aliases(symbols: Sequence[str]) -> bool:
    """True if the symbols differ only in decoration, as `dgemm` and `dgemm_` do."""
    if any(symbol.startswith((*_MANGLED, "__pyx_")) for symbol in symbols):
        return False
    cores = [without_clone_suffix(symbol).strip("_").lower() for symbol in symbols]
    shortest = re.escape(min(cores, key=len))
    return all(re.fullmatch(rf"(?:\w+_)?{shortest}(?:_?64)?", core) for core in cores)
