"""A library's instructions: where its functions begin, and who can call them."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property

from gdbprof.derivation.blocks import Blocks
from gdbprof.derivation.rules import Deriver, Function
from gdbprof.elf.file import ElfFile
from gdbprof.elf.references import References
from gdbprof.elf.symbol_index import SymbolIndex
from gdbprof.model.instructions import Instruction
from gdbprof.model.rules import Formula
from gdbprof.symbols.plt import Plt

_NEAR = 8192  # bytes, within which a nameless function's entry is looked for
_NEVER_RETURNS = re.compile(
    r"abort|_{0,2}(?:[eE]xit|(?:sig)?longjmp(?:_chk)?|assert(?:_perror)?_fail|(?:stack_)?chk_fail)"
    r"|pthread_exit|_Unwind_Resume|__cxa_(?:(?:re)?throw\w*|bad_\w+|call_\w+)|_ZSt\d+__throw_\w+"
    r"|_ZSt9terminatev|_?Py_(?:FatalError\w*|Exit)|_PyObject_AssertFailed|PyThread_exit_thread"
)
_ENTRIES_TRIED = 3
_FUNCTION_ALIGNMENT = 16
_LARGEST_SWITCH = 4096  # bytes of a function that is searched for a switch of stacks


class MachineCode:
    def __init__(
        self,
        elf: ElfFile,
        symbols: SymbolIndex,
        plt: Plt,
        disassemble: Callable[[bytes, int], list[tuple[int, int, Instruction]]],
        function_at: Callable[[int], range | None],
        is_fragment: Callable[[range], bool],
    ) -> None:
        """`function_at` and `is_fragment` come from unwind data."""
        self._elf = elf
        self._symbols = symbols
        self._function_at = function_at
        self._is_fragment = is_fragment
        self._plt = plt
        self._references = References(elf)
        self._callers: dict[range, frozenset[int] | None] = {}
        blocks = Blocks(elf.arch, elf.read, disassemble, self)
        self.deriver = Deriver(blocks, self._entries)

    def function_at(self, address: int) -> range | None:
        symbol = self._symbols.covering(address)
        named = range(symbol.address, symbol.address + symbol.size) if symbol else None
        return named or self._function_at(address)

    def all_callers(self, address: int) -> frozenset[int] | None:
        if (function := self._function_at(address)) is None:
            return None
        if function not in self._callers:
            self._callers[function] = self._references.all_callers(function)
        return self._callers[function]

    def has_left_its_stack(self, address: int, function: range) -> bool:
        """True if the function has switched stacks at this instruction, or call's last byte."""
        if not self._may_switch_stacks(function):
            return False
        has_left = self.deriver.has_left_its_stack
        return has_left(address, True) or has_left(address + 1, False)

    def disputes(self, pc: int, function: range, top: Formula) -> bool:
        """True if the function may switch stacks, and its instructions lead to another `top`."""
        derived = self.deriver.derive(pc, True) if self._may_switch_stacks(function) else None
        return derived is not None and (self._elf.arch.sp, top) not in derived.rule.changes

    def _may_switch_stacks(self, function: range) -> bool:
        elf, size = self._elf, len(function)
        return size <= _LARGEST_SWITCH and elf.arch.may_switch_stacks(
            elf.read(function.start, size)
        )

    def _entries(self, address: int) -> list[Function]:
        if function := self._function_at(address):
            return [] if self._is_fragment(function) else [Function(function)]
        if symbol := self._symbols.covering(address):
            code = range(symbol.address, symbol.address + symbol.size)
            return [] if ".cold" in symbol.name else [Function(code)]
        starts = self._seeming_entries(range(address - _NEAR, address + 1))[-_ENTRIES_TRIED:]
        return [
            Function(range(start, self.end_of(start) or start + 2 * _NEAR), is_certain=False)
            for start in starts
            if not self.function_at(start)
        ]

    def end_of(self, address: int) -> int | None:
        if function := self.function_at(address):
            return function.stop
        later = self._seeming_entries(range(address + 1, address + _NEAR))
        aligned = (start for start in later if not start % _FUNCTION_ALIGNMENT)
        return min(filter(None, (self._symbols.next_start(address), *aligned)), default=None)

    def never_returns(self, entry: int) -> bool:
        stub, symbol = self._plt.entry(entry), self._symbols.covering(entry)
        name = self._plt.target(stub) if stub else symbol and symbol.name
        return bool(name and _NEVER_RETURNS.fullmatch(name))

    def _seeming_entries(self, addresses: range) -> list[int]:
        exported = (start for start in self._exported if start in addresses)
        return sorted({*self._references.entries_in(addresses), *exported})

    @cached_property
    def _exported(self) -> list[int]:
        """The global symbols without a size, as in assembly. A local one may be a mere label."""
        return [each.address for each in self._elf.global_functions(without_size=True)]
