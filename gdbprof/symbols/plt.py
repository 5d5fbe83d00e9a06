"""The stubs through which a library calls other libraries: their names, and how to unwind them.

No symbol covers a stub, and many linkers give them no unwind data. Both are read from the code.
"""

from __future__ import annotations

import struct
from functools import cached_property

from gdbprof.elf.file import ElfFile
from gdbprof.elf.symbol_index import SymbolIndex
from gdbprof.model.rules import Rule

_SECTIONS = (".plt", ".plt.sec", ".plt.got", ".iplt")
_RELOCATION = struct.Struct("<QIIq")
_SYMBOL_SIZE = 24


class Plt:
    def __init__(self, elf: ElfFile, symbols: SymbolIndex) -> None:
        self._elf = elf
        self._symbols = symbols

    def entry(self, address: int) -> range | None:
        for name in _SECTIONS:
            if self._elf.section_holds(name, address):
                first = self._elf.sections[name].address
                found = self._elf.arch.plt_entry(name, self._elf.read(first, 64), address - first)
                return range(first + found.start, first + found.stop)
        return None

    def target(self, entry: range) -> str:
        """The symbol that a stub leads to. Empty for the first, which leads to the loader."""
        arch, code = self._elf.arch, self._elf.read(entry.start, len(entry))
        if (slot := arch.plt_slot(code, entry.start)) is not None:
            found = [each for each in self._lazy if each[0] == slot] or self._eager(slot)
        elif (index := arch.plt_index(code)) is not None:
            found = self._lazy[index:]
        else:
            return ""
        return self._name(*found[0][2:]) if found else ""

    def rule(self, entry: range, address: int) -> Rule | None:
        code = self._elf.read(entry.start, len(entry))
        return self._elf.arch.plt_rule(code, address - entry.start)

    def _name(self, symbol: int, resolver: int) -> str:
        if not symbol:  # a function that picks its own code for this CPU
            found = self._symbols.covering(resolver)
            return found.name if found and found.address == resolver else ""
        table, names = self._dynamic_symbols
        start = int.from_bytes(table[symbol * _SYMBOL_SIZE : symbol * _SYMBOL_SIZE + 4], "little")
        return names[start : names.find(b"\0", start)].decode(errors="backslashreplace")

    @cached_property
    def _dynamic_symbols(self) -> tuple[bytes, bytes]:
        return self._elf.section(".dynsym"), self._elf.section(".dynstr")

    @cached_property
    def _lazy(self) -> list[tuple[int, ...]]:
        table = self._elf.section(".rela.plt")
        return list(_RELOCATION.iter_unpack(table[: len(table) - len(table) % _RELOCATION.size]))

    def _eager(self, slot: int) -> list[tuple[int, ...]]:
        table, at = self._elf.section(".rela.dyn"), -1
        while slot >= 0 and (at := table.find(slot.to_bytes(8, "little"), at + 1)) >= 0:
            if at % _RELOCATION.size == 0 and at + _RELOCATION.size <= len(table):
                return [_RELOCATION.unpack_from(table, at)]
        return []
