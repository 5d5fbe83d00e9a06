"""Code that a process made at run time. It has no unwind data, so a stack is cut there.

The exception is `python -X perf`, which runs every Python function through its own copy of a
trampoline. Those few instructions are recognised, byte for byte, and their frame is known.
"""

from __future__ import annotations

from gdbprof.arch import Architecture
from gdbprof.model.frames import CodeLocation, Frame, Kind, Reason, clean_text
from gdbprof.model.mappings import Mapping
from gdbprof.model.memory import Memory
from gdbprof.model.rules import UnwindEntry
from gdbprof.symbols.perf_map import PerfMap

_MAX_ARENA = 16 << 20
_HEAD = 64  # bytes, more than a trampoline
_TRAMPOLINE = CodeLocation("", 0, (Frame(Kind.NATIVE, "<perf trampoline>", plumbing=True),))


def is_generated(mapping: Mapping) -> bool:
    return not mapping.has_image or mapping.name.startswith(("/memfd:", "/dev/zero"))


def copy_trampolines(mapping: Mapping, memory: Memory, arch: Architecture) -> bytes:
    """CPython fills a mapping with them at once, and never changes it. Empty for other code."""
    if not arch.trampoline_rule(memory.read_some(mapping.start, _HEAD), 0):
        return b""
    return memory.read_some(mapping.start, min(mapping.end - mapping.start, _MAX_ARENA))


def trampoline_entry(arena: bytes, offset: int, arch: Architecture) -> UnwindEntry | None:
    rule = arch.trampoline_rule(arena, offset)
    return UnwindEntry(_TRAMPOLINE, rule) if rule else None


def generated_entry(mapping: Mapping, address: int, names: PerfMap | None) -> UnwindEntry:
    """Without a name it has no address either, which would mean nothing in another run."""
    symbol = names.covering(address) if names else None
    path = clean_text(mapping.name)
    frame = Frame(Kind.NATIVE, symbol.name if symbol else "<generated code>", library=path)
    offset = address - mapping.start + mapping.offset
    return UnwindEntry(CodeLocation(path, offset, (frame,)), None, Reason.UNKNOWN_CODE)
