"""The C functions that Python code can call by name, from the interpreter's method tables.

A stripped build has no name for the code of `sorted`, but its data still holds a PyMethodDef
that puts that name beside the function's address.
"""

from __future__ import annotations

import re
import struct

from gdbprof.elf.file import ElfFile
from gdbprof.model.memory import whole_words

_NAME = re.compile(rb"([A-Za-z_]\w{0,62})\0")
_CONVENTIONS = (0x1, 0x2, 0x3, 0x4, 0x8, 0x80, 0x82, 0x282)  # METH_VARARGS and the rest
_BINDING = 0x70  # METH_CLASS, METH_STATIC, METH_COEXIST


def builtin_names(elf: ElfFile) -> dict[int, str]:
    """The builtins' names by address. A function that tables name differently is left out."""
    names: dict[int, set[str]] = {}
    code = [range(s.address, s.address + s.size) for s in elf.segments if s.executable]
    for section in ".data", ".data.rel.ro":
        words = _relocated_words(elf, section)
        for name, function, flags in zip(words, words[1:], words[2:], strict=False):
            if flags & ~_BINDING in _CONVENTIONS and any(function in part for part in code):
                if not elf.section_holds(".rodata", name):
                    continue
                if found := _NAME.match(elf.read(name, 64)):
                    names.setdefault(function, set()).add(found[1].decode())
    return {function: one for function, each in names.items() if (one := _one_name(each))}


def _one_name(names: set[str]) -> str:
    """One name for aliases, such as `acquire` for `__enter__` and `acquire_lock`; or empty."""
    names = names - {"__enter__", "__exit__"} or names
    shortest = min(names, key=len)
    return shortest if names <= {shortest, f"{shortest}_lock"} else ""


def _relocated_words(elf: ElfFile, section: str) -> list[int]:
    content = elf.section(section)
    if not content:
        return []
    start = elf.sections[section].address
    words = list(whole_words(content))
    relocations = elf.section(".rela.dyn")
    for address, kind, value in struct.iter_unpack(
        "<QQQ", relocations[: len(relocations) // 24 * 24]
    ):
        if kind == elf.arch.relative_relocation and 0 <= (index := (address - start) // 8) < len(
            words
        ):
            words[index] = value
    return words
