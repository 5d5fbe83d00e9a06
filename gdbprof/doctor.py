"""The checks behind `gdbprof doctor`. They use what `record` uses, and stop no thread."""

from __future__ import annotations

import contextlib
import enum
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gdbprof.arch import Architecture, host_architecture
from gdbprof.builds import layout_sources
from gdbprof.builds.interpreter import InterpreterFinder, NoLayout
from gdbprof.elf.debug_files import find_debug_file
from gdbprof.elf.file import open_elf
from gdbprof.elf.rebuilt import is_rebuilt
from gdbprof.elf.unwind_index import UnwindIndex
from gdbprof.engines.capture import library
from gdbprof.engines.choice import choose, obstacle_to
from gdbprof.engines.engine import ENGINES
from gdbprof.gdb import executable
from gdbprof.gdb.resolver import Resolver
from gdbprof.linux import access
from gdbprof.linux.memory import LiveMemory, can_read_itself
from gdbprof.model.errors import GdbprofError
from gdbprof.model.mappings import VDSO, Mapping
from gdbprof.pipeline.options import Options
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import CopyOptions, TargetReader
from gdbprof.targets.target import Target

_NAMES_SHOWN = 12


class Severity(enum.Enum):
    OK = "ok"
    WARNING = "warning"  # a profile will show less than it could
    PROBLEM = "problem"  # recording will be refused


class Finding(NamedTuple):
    severity: Severity
    subject: str
    text: str
    fix: str = ""


class MissingData(enum.Enum):
    """What a library may lack. Each value has a subject, the consequence, and the fix."""

    FILE = (
        "files",
        "These cannot be read, so stacks are cut there",
        "Run gdbprof with sudo, or restart the process on the files now installed.",
    )
    ORIGINAL = (
        "files",
        "These are gone from disk, and are read from the process's memory",
        "With sudo, gdbprof can open the deleted files, symbols and all.",
    )
    UNWIND_DATA = (
        "unwind data",
        "Missing, so stacks may be cut in these libraries",
        "Compile with -fasynchronous-unwind-tables, and do not remove .eh_frame.",
    )
    SYMBOLS = (
        "symbols",
        "Only exported functions have names",
        "Install their debug packages, or pass --debug-dir DIR or --debuginfod.",
    )
    LINES = (
        "lines",
        "No source lines or inlined calls",
        "Compile with -g, install their debug packages, or pass --debug-dir DIR or --debuginfod.",
    )


def examine(pid: int | None, options: Options) -> Iterator[Finding]:
    try:
        arch = host_architecture()
    except GdbprofError as error:
        yield _problem("machine", error)
        return
    yield Finding(Severity.OK, "machine", f"{arch.name} Linux {os.uname().release}")
    yield _gdb(arch, options)
    if options.debuginfod and not os.environ.get("DEBUGINFOD_URLS"):
        yield Finding(Severity.WARNING, "debuginfod", "No server is named.", "Set DEBUGINFOD_URLS.")
    if pid is None:
        yield permission(access.ptrace_scope(), access.has_ptrace_capability())
        yield from _engines(None, options)
        return
    try:
        access.check_process(pid)
        yield Finding(Severity.OK, "ptrace", f"Process {pid} can be read.")
        yield from _engines(pid, options)
        target = LiveProcess(pid)
        target.refresh()
    except GdbprofError as error:
        yield _problem("ptrace", error)
    except OSError:
        yield _problem("ptrace", access.NoSuchProcess(pid))
    else:
        yield from _interpreter(target, options)
        yield from _libraries(target, options.debug_dirs)


def _problem(subject: str, error: GdbprofError) -> Finding:
    return Finding(Severity.PROBLEM, subject, error.problem, error.remedy)


def _gdb(arch: Architecture, options: Options) -> Finding:
    try:
        with contextlib.closing(Resolver(arch, options.gdb)) as resolver:
            resolver.gdb.start()
    except GdbprofError as error:
        return _problem("gdb", error)
    path, (major, minor) = executable.find(options.gdb), resolver.gdb.version
    return Finding(Severity.OK, "gdb", f"{path} is gdb {major}.{minor}, and its Python works.")


def _engines(pid: int | None, options: Options) -> Iterator[Finding]:
    try:
        means, why, remedy = choose(options.sampling(), pid)
    except GdbprofError as error:
        yield _problem("engine", error)
        return
    if not can_read_itself(LiveMemory):
        yield Finding(
            Severity.OK,
            "memory",
            "Memory is read through /proc/PID/mem, since process_vm_readv is denied.",
        )
    yield Finding(
        Severity.WARNING if remedy else Severity.OK, "engine", f"{means.name}, {why}.", remedy
    )
    if library.load():
        yield Finding(Severity.OK, "capture", "The C capture library is installed.")
    else:
        yield Finding(
            Severity.WARNING,
            "capture",
            "The C capture library is missing, so each sample pauses the target for longer.",
            "Install a C compiler, such as gcc, and reinstall gdbprof.",
        )
    others = [name for name in ENGINES[1:] if name != means.name and not obstacle_to(name, pid)]
    yield Finding(Severity.OK, "engine", f"Others that work here: {', '.join(others) or 'none'}.")


def permission(scope: int | None, capable: bool) -> Finding:
    """Which processes this user may trace, given Yama's setting and CAP_SYS_PTRACE."""
    if scope != 3 and capable:
        return Finding(Severity.OK, "ptrace", "With CAP_SYS_PTRACE, any process can be traced.")
    if not scope:
        return Finding(Severity.OK, "ptrace", "Your own processes can be traced.")
    cause, fix = access.explain_denial(scope, capable, user=0, owner=0)
    return Finding(Severity.WARNING if scope == 1 else Severity.PROBLEM, "ptrace", f"{cause}.", fix)


def _interpreter(target: Target, options: Options) -> Iterator[Finding]:
    try:
        finder = InterpreterFinder(options.builds)
    except GdbprofError as error:
        yield _problem("layout", error)
        return
    reader = TargetReader(target, finder, CopyOptions())
    found = reader.find_interpreter()
    if found and found.is_provisional and layout_sources.from_dwarf(found.build):
        found = finder.find(target.mappings, target.memory, target.open_mapped, target.root)
    if found is None:
        yield _problem("interpreter", access.NotPython(target.pid))
        return
    yield Finding(Severity.OK, "interpreter", f"Python {found.build} in {found.build.path}")
    if found.others:
        text = f"The process has {len(found.others) + 1} copies of CPython, and all are read."
        yield Finding(Severity.OK, "interpreter", text)
    if found.runtime is None:
        yield _problem("layout", NoLayout(found.build, finder.layout))
    elif found.unfit:
        yield Finding(Severity.WARNING, "layout", *found.shortfall)
    elif found.proven:
        text = f"From {found.runtime.layout.source}, checked against live frames."
        yield Finding(Severity.OK, "layout", text)
    else:
        text = f"From {found.runtime.layout.source}; no Python frame is there to check it against."
        yield Finding(
            Severity.WARNING, "layout", text, "Try again while the process runs Python code."
        )


def _libraries(target: Target, debug_dirs: Sequence[str]) -> Iterator[Finding]:
    files = {m.name: m for m in target.mappings if m.has_image and m.path != VDSO}
    lacks = {name: _lacks(target, mapping, debug_dirs) for name, mapping in files.items()}
    whole = sum(not found for found in lacks.values())
    text = f"{whole} of {len(files)} have unwind data, symbols and lines."
    yield Finding(Severity.OK, "libraries", text)
    for lack in MissingData:
        if names := [os.path.basename(name) for name, found in lacks.items() if lack in found]:
            subject, consequence, fix = lack.value
            more = f" and {len(names) - _NAMES_SHOWN} more" if names[_NAMES_SHOWN:] else ""
            text = f"{consequence}: {', '.join(names[:_NAMES_SHOWN])}{more}"
            yield Finding(Severity.WARNING, subject, text, fix)


def _lacks(target: Target, mapping: Mapping, debug_dirs: Sequence[str]) -> set[MissingData]:
    elf = open_elf(target.open_mapped(mapping))
    if elf is None or not elf.is_supported:
        return {MissingData.FILE}
    with contextlib.ExitStack() as held:
        debug_file = find_debug_file(elf, mapping.name, target.root, debug_dirs)
        files = [held.enter_context(contextlib.closing(f)) for f in (elf, debug_file) if f]
        has_symbols = any(".symtab" in file.sections for file in files)
        lacks = {
            MissingData.ORIGINAL: is_rebuilt(elf),
            MissingData.UNWIND_DATA: UnwindIndex(elf, debug_file).is_lacking,
            MissingData.SYMBOLS: not has_symbols,
            MissingData.LINES: has_symbols and not any(file.has_dwarf for file in files),
        }
    return {lack for lack, applies in lacks.items() if applies}
