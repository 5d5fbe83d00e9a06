"""Answer the controller's questions about native code.

This gdb is attached to nothing real. Its target is the stub in gdbprof.gdb.stub, and each
library is loaded at an address of the controller's choosing. A question and its answer are JSON,
written in hexadecimal so that no name or path is ever read as a command.
"""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Callable
from typing import Any

import gdb

MAX_INSTRUCTIONS = 4000
MAX_VARIABLES, MAX_VALUE = 60, 300  # of one call; characters
MAX_ROWS = 500_000  # of line tables, remembered

_HEADER = re.compile(r".*(?<!\.c)\.(?:h|hh|hpp|hxx|tcc)|.*/include/.*")
_rows: dict[tuple[str, int], int] = {}
_DEBUG_DIRS = str(gdb.parameter("debug-file-directory"))


def answer(question: str) -> None:
    name, arguments = json.loads(bytes.fromhex(question))
    try:
        reply = {"value": _QUERIES[name](*arguments)}
    except (gdb.error, RuntimeError, UnicodeError) as error:
        reply = {"error": str(error)}
    gdb.write(f"answer:{json.dumps(reply).encode().hex()}\n")


def load(path: str, base: int, debug_path: str | None, store: str | None) -> None:
    """The paths are descriptors under /proc, so they hold only digits that the controller chose."""
    gdb.execute(f"set debug-file-directory {':'.join(filter(None, (store, _DEBUG_DIRS)))}")
    before = set(gdb.objfiles())
    gdb.execute(f"add-symbol-file {path} -o {base:#x}", to_string=True)
    added = [objfile for objfile in gdb.objfiles() if objfile not in before]
    if debug_path and len(added) == 1:  # a second one is a debug file that gdb found itself
        added[0].add_separate_debug_file(debug_path)
    if store:  # it is about to go, so have gdb read now what it would put off
        gdb.lookup_global_symbol("main")


def step(registers: list[str], flush: str) -> dict[str, Any]:
    """The calls that are running at the stub's pc, outermost first, and the caller's registers."""
    gdb.execute(flush, to_string=True)
    gdb.execute("set dcache line-size 128")  # setting it is the way to empty it on any version
    frame = gdb.newest_frame()
    calls = [_innermost_call(frame)]
    try:
        while (caller := frame.older()) is not None and frame.type() == gdb.INLINE_FRAME:
            frame = caller
            calls.insert(0, _call(frame))
    except gdb.error:
        return {"calls": calls, "outermost": False}
    if caller is None:
        outermost = frame.unwind_stop_reason() == gdb.FRAME_UNWIND_OUTERMOST
        return {"calls": calls, "outermost": outermost}
    return {
        "calls": calls,
        "registers": [_register(caller, name) for name in registers],
        "signal": frame.type() == gdb.SIGTRAMP_FRAME,
    }


def variables(flush: str) -> list[list[tuple[str, str, bool]]]:
    """For each call that is running at the stub's pc, outermost first: arguments and locals."""
    gdb.execute(flush, to_string=True)
    gdb.execute("set dcache line-size 2")  # the stub has only parts of memory
    frame: gdb.Frame | None = gdb.newest_frame()
    calls: list[list[tuple[str, str, bool]]] = []
    while frame is not None:
        calls.insert(0, _variables_of(frame))
        frame = frame.older() if frame.type() == gdb.INLINE_FRAME else None
    return calls


def _variables_of(frame: gdb.Frame) -> list[tuple[str, str, bool]]:
    """Statics are left out: the library is not where the process has it."""
    block: gdb.Block | None = frame.block() if frame.function() else None
    found: dict[str, tuple[str, str, bool]] = {}
    while block is not None:
        for symbol in block:
            is_own = symbol.is_variable and symbol.addr_class != gdb.SYMBOL_LOC_STATIC
            if (symbol.is_argument or is_own) and len(found) < MAX_VARIABLES:
                found.setdefault(
                    symbol.name, (symbol.name, _value(symbol, frame), symbol.is_argument)
                )
        block = None if block.function else block.superblock
    return sorted(found.values(), key=lambda variable: not variable[2])


def _value(symbol: gdb.Symbol, frame: gdb.Frame) -> str:
    try:
        text = symbol.value(frame).format_string(
            raw=True, symbols=False, max_elements=60, max_depth=2
        )
    except (gdb.error, UnicodeError):
        return "<unavailable>"
    return re.sub(r" ?<error: [^>]*>", "", text)[:MAX_VALUE] or "<unavailable>"


def _register(frame: gdb.Frame, name: str) -> int | None:
    try:
        return int(frame.read_register(name)) & (1 << 64) - 1
    except gdb.error:
        return None


def _call(frame: gdb.Frame) -> list[Any]:
    """Name, linkage name, file, line and first line; empty where there is no DWARF."""
    function, place = frame.function(), frame.find_sal()
    where = [_path(place.symtab), place.line]
    if function is None:
        return ["", "", *where, 0]
    # An inlined function's symbol has the line of its call, not of its definition.
    first_line = 0 if frame.type() == gdb.INLINE_FRAME else function.line
    return [function.name, function.linkage_name, *where, first_line]


def _innermost_call(frame: gdb.Frame) -> list[Any]:
    """Of the rows at one address gdb takes the best for a breakpoint, but the last one is running.

    Where that one is of another file gdb has dropped it, and gives the line of an inlined function
    that has no code here. Then the line is not known.
    """
    call, place, function = _call(frame), frame.find_sal(), frame.function()
    file = call[2]
    if not file:
        return call
    if (file, place.pc) not in _rows:
        if len(_rows) > MAX_ROWS:
            _rows.clear()
        _rows.update({(file, row.pc): row.line for row in place.symtab.linetable() or ()})
    call[3] = _rows.setdefault((file, place.pc), place.line)
    if function and frame.type() != gdb.INLINE_FRAME and _HEADER.fullmatch(file):
        own = _own_file(function)
        if own and not _HEADER.fullmatch(own):
            call[2:4] = own, 0
    return call


def _own_file(function: gdb.Symbol) -> str:
    """After link-time optimisation gdb may give a symbol the file of another unit."""
    entry = gdb.find_pc_line(int(function.value().address or 0)).symtab
    is_linked = "GIMPLE" in ((entry and entry.producer) or "")
    return _path(entry if is_linked else function.symtab)


def _output(command: str) -> str:
    text = gdb.execute(command, to_string=True)
    if text.startswith('~"'):  # newer versions capture it as MI records
        records = [ast.literal_eval("b" + record[1:]) for record in text.splitlines()]
        text = b"".join(records).decode(errors="replace")
    return text.strip()


def _path(symtab: gdb.Symtab | None) -> str:
    try:
        return symtab.fullname() if symtab else ""
    except UnicodeError:
        return ""


def demangle(name: str) -> str:
    """The controller sends only names made of letters, digits and `_.$`."""
    for language in "c++", "rust":
        try:
            return _output(f"demangle -l {language} -- {name}")
        except gdb.error:
            continue
    return name


def instructions(start: int, end: int) -> list[tuple[int, str]]:
    """Only here may gdb see the code itself; see gdbprof.gdb.stub for why."""
    gdb.execute("set trust-readonly-sections on")
    try:
        found = gdb.newest_frame().architecture().disassemble(start, end - 1, MAX_INSTRUCTIONS)
        return [(int(str(each["addr"])), str(each["asm"])) for each in found]
    finally:
        gdb.execute("set trust-readonly-sections off")


def disassemble(start: int, end: int) -> list[tuple[int, str]]:
    """Each instruction's length and text, of bytes that the stub shows there."""
    gdb.execute("set dcache line-size 4096")
    found = gdb.newest_frame().architecture().disassemble(start, end - 1)
    return [(int(str(each["length"])), str(each["asm"])) for each in found]


_QUERIES: dict[str, Callable[..., Any]] = {
    query.__name__: query for query in (load, step, variables, demangle, instructions, disassemble)
}
