"""A dump as py-spy prints it: as text, and as a JSON list of threads."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from gdbprof.engines.core import CoreFile
from gdbprof.linux import proc
from gdbprof.model.dumps import Dump, ThreadDump
from gdbprof.model.frames import Kind
from gdbprof.model.log import ignored
from gdbprof.model.samples import Gil, Process, State
from gdbprof.model.snapshots import Variable
from gdbprof.output.text import printable
from gdbprof.standin.frames import Namer, Naming, SpyFrame, is_pythons, root_of
from gdbprof.targets.core import Core
from gdbprof.targets.live import LiveProcess

_RULE = "-" * 80  # between processes


class SpyDump:
    def __init__(
        self, dump: Dump, source: int | CoreFile, naming: Naming, with_locals: bool
    ) -> None:
        self._dump, self._naming, self._with_locals = dump, naming, with_locals
        self._core = source if isinstance(source, CoreFile) else None
        self._first = source

    def text(self) -> str:
        lines: list[str] = []
        for process, threads in self._processes():
            lines += ["", _RULE] * bool(lines) + [*self._heading(process), ""]
            namer = self._namer(process)
            for each in threads:
                lines.append(self._title(each))
                for frame, variables in self._frames(each, namer):
                    lines += [f"    {frame.text}", *_variable_lines(variables or ())]
        return "\n".join(lines)

    def json(self) -> str:
        """The threads as JSON. As in py-spy, the newest thread of each process comes first."""
        found = []
        for process, threads in self._processes():
            namer, idents = self._namer(process), self._idents(process.pid, threads)
            found += [self._data(each, namer, idents) for each in reversed(threads)]
        return json.dumps(found, indent=2)

    def _processes(self) -> Iterator[tuple[Process, list[ThreadDump]]]:
        for _, group in groupby(self._dump.threads, lambda each: each.thread.process.pid):
            threads = list(group)
            if (process := threads[0].thread.process).python:
                yield process, [each for each in threads if is_pythons(each.stack, each.reason)]

    def _namer(self, process: Process) -> Namer:
        return Namer(self._naming, "" if self._core else root_of(process.pid))

    def _frames(
        self, thread: ThreadDump, namer: Namer
    ) -> Iterator[tuple[SpyFrame, Sequence[Variable] | None]]:
        """A thread's frames, innermost first. Only a Python frame has variables."""
        for frame, variables in reversed(list(zip(thread.stack, thread.locals, strict=True))):
            if namer.shows(frame, thread.quality):
                has_locals = self._with_locals and frame.kind is Kind.PYTHON
                yield namer.frame(frame), variables if has_locals else None

    def _heading(self, process: Process) -> Iterator[str]:
        version = f"Python v{process.python.split()[0]}"
        if self._core:
            number = self._dump.crash.signal if self._dump.crash else 0
            yield printable(f"Signal {number}: {self._core.path}")
        else:
            with ignored(OSError):
                version += f" ({os.readlink(f'/proc/{process.pid}/exe')})"
        yield printable(f"Process {process.pid}: {process.command}")
        yield printable(version)
        if not self._core and process.pid != self._first:
            with ignored(OSError):
                yield printable(f"Parent Process {process.parent}: {proc.command(process.parent)}")

    def _title(self, each: ThreadDump) -> str:
        has_gil, is_active = each.status.gil is Gil.HELD, each.status.state is State.RUNNING
        if self._core:  # which does not tell what was running
            state = " (gil)" * has_gil
        else:
            state = f" (active{'+gil' * has_gil})" if is_active else " (idle)"
        name = f': "{each.thread.name}"' if each.thread.name else ""
        return printable(f"Thread {each.thread.tid}{state}{name}")

    def _idents(self, pid: int, threads: Sequence[ThreadDump]) -> dict[int, int]:
        """What `threading.get_ident` gives in each thread, as far as that can still be read."""
        found: dict[int, int] = {}
        with (
            ignored(OSError),
            contextlib.closing(Core(*self._core) if self._core else LiveProcess(pid)) as target,
        ):
            if isinstance(target, LiveProcess):
                target.update_threads()
            for each in threads:
                with ignored(OSError):
                    found[each.thread.tid] = target.thread_pointer(each.thread.tid)
        return found

    def _data(self, each: ThreadDump, namer: Namer, idents: dict[int, int]) -> dict[str, Any]:
        return {
            "pid": each.thread.process.pid,
            "thread_id": idents.get(each.thread.tid) or each.thread.tid,
            "thread_name": each.thread.name or None,
            "os_thread_id": each.thread.tid,
            "active": each.status.state is State.RUNNING,
            "owns_gil": each.status.gil is Gil.HELD,
            "frames": [_frame_data(*pair) for pair in self._frames(each, namer)],
            "process_info": None,
        }


def _frame_data(frame: SpyFrame, variables: Sequence[Variable] | None) -> dict[str, Any]:
    """A frame for JSON. `addr` and the two flags are dummies, there only to match py-spy's keys."""
    rows = [
        {"name": each.name, "addr": 0, "arg": each.is_argument, "repr": each.value}
        for each in variables or ()
    ]
    shown = None if variables is None else rows
    return {**frame._asdict(), "locals": shown, "is_entry": False, "is_shim_entry": False}


def _variable_lines(variables: Sequence[Variable]) -> Iterator[str]:
    for title, is_argument in ("Arguments:", True), ("Locals:", False):
        if own := [each for each in variables if each.is_argument == is_argument]:
            yield f"        {title}"
            yield from (printable(f"            {each.name}: {each.value}") for each in own)
