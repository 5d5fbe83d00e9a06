"""Recognise an ELF file as a build of CPython, and learn what its symbols can tell."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from gdbprof.cpython.layout import Version
from gdbprof.elf.file import ElfFile

_RUNTIME_VARIABLES = (
    "_PyRuntime",
    # Before 3.7 gathered its state into one structure:
    *("interp_head", "_PyThreadState_Current", "gil_cond", "gil_mutex", "switch_cond"),
    *("switch_mutex", "interpreter_lock"),
)
_MARKS = ("PyInterpreterState_Head", "Py_Version", "_Py_NegativeRefcount", "_Py_PrintReferences")
_VERSION_TEXT = re.compile(
    rb"(?<![\w.])(2\.7|3\.(?:[0-9]|1[0-2]))\.(\d{1,2})(?:(?:a|b|rc)\d)?\+?\0",
)


@dataclass(frozen=True, slots=True, eq=False)
class Build:
    elf: ElfFile
    debug_file: ElfFile | None
    path: str
    version: Version
    variables: dict[str, int]  # addresses as the file has them
    free_threaded: bool
    debug: bool
    trace_refs: bool

    @property
    def dwarf(self) -> ElfFile | None:
        return next((f for f in (self.elf, self.debug_file) if f and f.has_dwarf), None)

    def __str__(self) -> str:
        traits = {"free-threaded": self.free_threaded, "debug": self.debug}
        traits["trace-refs"] = self.trace_refs
        words = [name for name, present in traits.items() if present]
        return " ".join([".".join(map(str, self.version)), *words])


def is_cpython(elf: ElfFile) -> bool:
    return ".PyRuntime" in elf.sections or bool(elf.find_symbols("PyInterpreterState_Head"))


def has_marks_of_cpython(elf: ElfFile) -> bool:
    """Quicker than `is_cpython` on a large library, but also true of some that only use CPython."""
    return ".PyRuntime" in elf.sections or elf.holds_text(".dynstr", b"PyInterpreterState_Head\0")


def describe(elf: ElfFile, debug_file: ElfFile | None, path: str) -> Build | None:
    """Describe a build. None if the file does not show its version, or where its state is kept."""
    symbols = {}
    for file in filter(None, (debug_file, elf)):
        symbols.update(file.find_symbols(*_RUNTIME_VARIABLES, *_MARKS))
    variables = {name: symbols[name].address for name in _RUNTIME_VARIABLES if name in symbols}
    if ".PyRuntime" in elf.sections:
        variables.setdefault("_PyRuntime", elf.sections[".PyRuntime"].address)
    getter = None if "_PyRuntime" in variables else symbols.get("PyInterpreterState_Head")
    if getter and (head := elf.arch.loaded_global(elf.read(getter.address, 16), getter.address)):
        variables.setdefault("interp_head", head)

    published = elf.read(variables["_PyRuntime"], 24) if "_PyRuntime" in variables else b""
    if published.startswith(b"xdebugpy"):
        version = _unpack_version(published[8:16])
    elif "Py_Version" in symbols:
        version = _unpack_version(elf.read(symbols["Py_Version"].address, 8))
    else:
        version = _version_in_text(elf.section(".rodata"))
    if version is None or not variables.keys() & {"_PyRuntime", "interp_head"}:
        return None
    return Build(
        elf,
        debug_file,
        path,
        version,
        variables,
        free_threaded=published.startswith(b"xdebugpy") and any(published[16:24]),
        debug="_Py_NegativeRefcount" in symbols,
        trace_refs="_Py_PrintReferences" in symbols,
    )


def _unpack_version(packed: bytes) -> Version | None:
    return (packed[3], packed[2], packed[1]) if len(packed) >= 4 else None


def _version_in_text(text: bytes) -> Version | None:
    """Find the version string. Of several, take the one whose minor version also names paths."""
    votes: Counter[Version] = Counter()
    for minor, micro in _VERSION_TEXT.findall(text):
        major_number, minor_number = map(int, minor.split(b"."))
        mentions = text.count(b"python" + minor) + text.count(b"\0" + minor + b"\0")
        votes[major_number, minor_number, int(micro)] = mentions
    return votes.most_common(1)[0][0] if votes else None
