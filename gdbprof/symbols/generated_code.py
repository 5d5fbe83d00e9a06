"""Code that a process made at run time. It has no unwind data, so a stack is cut there.

The exception is `python -X perf`, which runs every Python function through its own copy of a
trampoline. Those few instructions are recognised, byte for byte, and their frame is known.
"""

from __future__ import annotations

from gdbprof.arch import x86_64 as cpu
from gdbprof.linux.maps import Mapping
from gdbprof.model.frames import CodeLocation, Frame, Kind, Reason, clean_text
from gdbprof.model.memory import Memory
from gdbprof.model.rules import UnwindEntry, after_pushes
from gdbprof.symbols.perf_map import PerfMap

_MAX_ARENA = 16 << 20
_LONGEST = 16  # bytes of a trampoline
_TRAMPOLINE = CodeLocation("", 0, (Frame(Kind.NATIVE, "<perf trampoline>", plumbing=True),))


def is_generated(mapping: Mapping) -> bool:
    return not mapping.has_image or mapping.name.startswith(("/memfd:", "/dev/zero"))


def copy_trampolines(mapping: Mapping, memory: Memory) -> bytes:
    """CPython fills a mapping with them at once, and never changes it. Empty for other code."""
    if not cpu.PERF_TRAMPOLINE.match(memory.read_some(mapping.start, _LONGEST)):
        return b""
    return memory.read_some(mapping.start, min(mapping.end - mapping.start, _MAX_ARENA))


def trampoline_place(arena: bytes, offset: int) -> UnwindEntry | None:
    for found in cpu.PERF_TRAMPOLINE.finditer(arena, max(offset - _LONGEST, 0), offset + _LONGEST):
        if found.start() <= offset < found.end():
            framed = "saving" if found["saving"] else "reserving"
            is_framed = found.start(framed) <= offset < found.end(framed)
            return UnwindEntry(
                _TRAMPOLINE, after_pushes(is_framed, is_framed and framed == "saving")
            )
    return None


def generated_place(mapping: Mapping, address: int, names: PerfMap | None) -> UnwindEntry:
    """Without a name it has no address either, which would mean nothing in another run."""
    symbol = names.covering(address) if names else None
    path = clean_text(mapping.name)
    frame = Frame(Kind.NATIVE, symbol.name if symbol else "<generated code>", library=path)
    offset = address - mapping.start + mapping.offset
    return UnwindEntry(CodeLocation(path, offset, (frame,)), None, Reason.UNKNOWN_CODE)
