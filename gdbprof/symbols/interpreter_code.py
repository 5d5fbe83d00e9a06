"""Classify the interpreter's own functions: the loop, the collector, builtins, and plumbing.

None of it rests on names alone, since a stripped build has few.
"""

from __future__ import annotations

import bisect
import os
import re
from collections.abc import Callable
from functools import cached_property

from gdbprof.elf.file import ElfFile, Symbol
from gdbprof.elf.symbol_index import SymbolIndex
from gdbprof.elf.unwind_index import UnwindIndex
from gdbprof.model.frames import LOOP_NAMES, Frame, Role
from gdbprof.symbols.builtins import builtin_names

_COLLECTORS = re.compile(
    r"_PyGC_Collect|(?:gc_)?collect(?:_(?:main|with_callback|region|young|increment|full))?"
)
_LARGE_FUNCTION = 1000  # bytes; the collector is larger, and what else PyGC_Collect calls is not
_STARTERS = ("Py_Main", "Py_BytesMain", "_Py_UnixMain")
_TRIVIAL_MAIN = 64  # bytes
_API = re.compile(r"_?Py[A-Z_]")
_CORE_SOURCE = re.compile(r"(?:^|/)(?:Python|Objects|Include|Parser|Programs|Modules)/")
_MODULE_SOURCE = re.compile(r"(?:^|/)Modules/(?!main\.c|python\.c|gcmodule\.c|_?threadmodule\.c)")
# Builtins whose only work is to run other Python code.
_PASSING_ON = frozenset({"exec", "eval", "execfile", "__build_class__", "__import__"})


class InterpreterCode:
    def __init__(
        self,
        elf: ElfFile,
        path: str,
        symbols: SymbolIndex,
        unwind_index: UnwindIndex,
        branch_targets: Callable[[range], list[int]],
    ) -> None:
        self._elf = elf
        self._symbols = symbols
        self._unwind_index = unwind_index
        self._branch_targets = branch_targets
        self._path = path
        self._exported = elf.find_symbols(*LOOP_NAMES, "PyGC_Collect")
        self._loop = next((name for name in LOOP_NAMES if name in self._exported), LOOP_NAMES[0])
        self._loop_parts: dict[range, bool] = {}

    def classify(
        self, address: int, function: range | None, frames: list[Frame], is_named: bool
    ) -> tuple[list[Frame], Role]:
        """The frames at an address with their plumbing marked, and the function's role."""
        builtin = self._builtins.get(function.start) if function else None
        if builtin and not is_named:
            frames = [frames[0]._replace(name=builtin, full_name=frames[0].name), *frames[1:]]
        if self._is_embedded and not self._is_interpreters(address, frames[0]):
            # If nothing names the loop, any nameless function may be it; its anchor will tell.
            may_be_loop = not is_named and self._loop not in self._exported
            return frames, Role.INTERPRETER if may_be_loop else Role.OTHER
        does_work = builtin not in (None, *_PASSING_ON) or frames[0].name in self._implementations
        marked = [
            frame._replace(plumbing=not (does_work and index == 0) and not _is_module_code(frame))
            for index, frame in enumerate(frames)
        ]
        if any(frame.name == self._loop for frame in frames):
            return marked, Role.LOOP
        if any(_COLLECTORS.fullmatch(frame.name) for frame in frames if is_named):
            return marked, Role.COLLECTOR
        if function and not is_named and function.start in self._unnamed_collectors:
            return marked, Role.COLLECTOR
        return marked, Role.INTERPRETER

    def is_part_of_loop(self, function: range) -> bool:
        """True if this nameless fragment jumps into the loop, as only its cold part does."""
        if function not in self._loop_parts:
            loop = self._exported.get(self._loop, Symbol("", 0, 0))
            inside = range(loop.address + 1, loop.address + loop.size)
            self._loop_parts[function] = any(t in inside for t in self._branch_targets(function))
        return self._loop_parts[function]

    @cached_property
    def _is_embedded(self) -> bool:
        """True if CPython is linked into another program, and is not just a renamed `python`."""
        if os.path.basename(self._path).startswith(("python", "libpython")):
            return False
        start = self._unwind_index.function_at(self._elf.entry)
        address = start and self._elf.arch.main_function(start, self._elf.read)
        main = self._unwind_index.function_at(address) if address else None
        if main is None or len(main) > _TRIVIAL_MAIN:
            return True
        starters = {symbol.address for symbol in self._elf.find_symbols(*_STARTERS).values()}
        return not starters.intersection(self._branch_targets(main))

    def _is_interpreters(self, address: int, frame: Frame) -> bool:
        """In a program that has CPython linked in, tell its code from the program's own.

        CPython prefixes all its global names, and a linker keeps a library's objects together.
        """
        if frame.file:
            return bool(_CORE_SOURCE.search(frame.file))
        if _API.match(frame.name):
            return True
        starts, is_api = self._landmarks
        after = bisect.bisect_right(starts, address)
        return 0 < after < len(starts) and is_api[after - 1] and is_api[after]

    @cached_property
    def _landmarks(self) -> tuple[list[int], list[bool]]:
        """Where global functions start, and which are CPython's. The program's follow its entry."""
        marks = {s.address: bool(_API.match(s.name)) for s in self._elf.global_functions()}
        marks[self._elf.entry] = False
        starts = sorted(marks)
        return starts, [marks[start] for start in starts]

    @cached_property
    def _builtins(self) -> dict[int, str]:
        return builtin_names(self._elf)

    @cached_property
    def _implementations(self) -> set[str]:
        """The names of the `_impl` functions, to which builtins jump after parsing arguments."""
        wrappers = (
            self._symbols.covering(address)
            for address, name in self._builtins.items()
            if name not in _PASSING_ON
        )
        return {symbol.name.partition(".")[0] + "_impl" for symbol in wrappers if symbol}

    @cached_property
    def _unnamed_collectors(self) -> set[int]:
        """The large nameless functions that PyGC_Collect calls, directly or through one more."""
        entry = self._exported.get("PyGC_Collect")
        level = {range(entry.address, entry.address + entry.size)} if entry else set()
        found: set[range] = set()
        for _ in range(2):
            targets = {target for function in level for target in self._branch_targets(function)}
            unnamed = (t for t in targets if not self._symbols.covering(t))
            level = set(filter(None, map(self._unwind_index.function_at, unnamed))) - found
            found |= level
            level = {function for function in level if len(function) < _LARGE_FUNCTION}
        return {function.start for function in found if len(function) >= _LARGE_FUNCTION}


def _is_module_code(frame: Frame) -> bool:
    """True for code of a built-in module, which is shown as if it were a separate library."""
    return bool(_MODULE_SOURCE.search(frame.file)) and not _API.match(frame.name)
