"""Stacks of threads that a gdb holds, set beside that gdb's own backtraces."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gdbprof.dumping.dump import take_dump
from gdbprof.engines.attached.debugger import Debugger
from gdbprof.engines.attached.held import Held
from gdbprof.engines.engine import Remote
from gdbprof.gdb.link import GdbFrame
from gdbprof.gdb.mi import CommandFailed, GdbLost
from gdbprof.linux import access, proc
from gdbprof.model.dumps import Dump
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import Evidence, Frame, Kind, NativeFrame, NativeStack
from gdbprof.model.log import ignored
from gdbprof.model.memory import PAGE
from gdbprof.pipeline.options import Options
from gdbprof.pipeline.pipeline import Unwound
from gdbprof.targets.mapped_files import root_of

_STOPPING = 2.0  # seconds for all threads
_KNOWN_TO_GDB = (Evidence.UNWIND_DATA, Evidence.JIT_UNWIND_DATA)


class Pair(NamedTuple):
    """One physical frame, as gdbprof and as gdb unwound it."""

    ours: NativeFrame | None
    theirs: GdbFrame | None

    @property
    def differs(self) -> bool:
        """True if the frames differ. Our address for a caller is one byte before gdb's."""
        ours, theirs = self
        if not (ours and theirs):
            return False
        return ours.sp != theirs.sp or (theirs.pc - ours.location.offset) % PAGE > 1


def side_by_side(native: NativeStack, backtrace: Sequence[GdbFrame]) -> list[Pair]:
    """Pair our frames with gdb's physical frames, innermost first."""
    physical = [frame for frame in backtrace if frame.is_physical]
    return [Pair(*each) for each in itertools.zip_longest(reversed(native.frames), physical)]


def first_difference(pairs: Sequence[Pair]) -> tuple[int | None, bool]:
    """The index at which the stacks first differ, and whether gdb had unwind data up to there."""
    first = next((index for index, pair in enumerate(pairs) if pair.differs), None)
    callees = (pair.ours for pair in pairs[: first or 0])
    return first, all(each and each.location.evidence in _KNOWN_TO_GDB for each in callees)


def frame_numbers(
    stack: Sequence[Frame], native: NativeStack, backtrace: Sequence[GdbFrame]
) -> list[int | None]:
    """For each frame of a merged stack, gdb's number for it or for the C frame that runs it."""
    levels = [level for level, frame in enumerate(backtrace) if frame.is_physical]
    known: list[tuple[Frame, int | None]] = []  # innermost first
    agrees = True
    for index, pair in enumerate(side_by_side(native, backtrace)):
        agrees &= pair.theirs is not None and not pair.differs
        calls = pair.ours.location.frames if pair.ours else ()
        for depth, call in reversed(list(enumerate(calls))):
            # Without the debug information that we have, gdb has one frame for all inlined calls.
            inlined = levels[index] - depth if agrees else -1
            has_own = inlined > (levels[index - 1] if index else -1) if agrees else False
            has_own = has_own and backtrace[inlined].sp == backtrace[levels[index]].sp
            known.append((call, (inlined if has_own else levels[index]) if agrees else None))
    numbers: list[int | None] = []
    last = None
    for frame in stack:
        if known and known[-1][0]._replace(plumbing=False) == frame._replace(plumbing=False):
            last = known.pop()[1]
        numbers.append(None if frame.kind is Kind.MARKER else last)
    return numbers


def dump_with_backtraces(
    held: Held, options: Options
) -> tuple[Dump, list[Unwound], list[Sequence[GdbFrame]]]:
    backtraces = {thread.tid: held.link.backtrace(thread.number) for thread in held.threads}
    taken, stacks = take_dump(held, options)
    return taken, stacks, [backtraces[each.thread.tid] for each in taken.threads]


@contextlib.contextmanager
def holding(source: int | Remote, options: Options) -> Iterator[Held]:
    """Attach gdb, and keep all threads stopped until they have been copied."""
    if isinstance(source, int):
        access.check_untraced(source, access.check_process(source))
        if proc.stat(source).state == "T":
            raise GdbprofError(
                f"Process {source} is stopped, and would run again if gdb attached.",
                "Send it SIGCONT first, or leave out --verify.",
            )
    with contextlib.closing(Debugger(options.gdb, with_symbols=True)) as debugger:

        def release() -> None:
            for pid in debugger.pids:
                debugger.detach(pid)

        try:
            yield _hold(debugger, source)._replace(on_copied=release)
        except (CommandFailed, GdbLost, OSError) as error:
            raise GdbprofError(
                f"gdb could not hold the process: {error}",
                "Run again with --log FILE to see what gdb said.",
            ) from None
        finally:
            with ignored(GdbLost):
                release()


def _hold(debugger: Debugger, source: int | Remote) -> Held:
    if isinstance(source, int):
        debugger.link.command(f"set sysroot {root_of(source)}")
        debugger.attach(source)
    else:
        debugger.connect(source.target)
    deadline = time.monotonic() + _STOPPING
    while debugger.is_attaching and time.monotonic() < deadline:
        time.sleep(0.005)
        debugger.wait(0)
    threads = [thread for thread in debugger.link.threads() if thread.is_stopped]
    if not threads:
        raise OSError("no thread has stopped")
    is_remote = isinstance(source, Remote)
    return Held(
        debugger.link, threads, is_remote, source.root if isinstance(source, Remote) else ""
    )
