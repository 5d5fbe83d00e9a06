"""An engine and the unwinder, started together: ticks, and the native stack of each snapshot."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gdbprof.engines.choice import Source, open_engine
from gdbprof.engines.engine import Remote
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import WAITING_FOR_CPU, NativeStack, PythonStack, Reason, Role
from gdbprof.model.log import ignored
from gdbprof.model.samples import Gil, Process, Status, Thread, redacted
from gdbprof.model.snapshots import Ended, Image, Snapshot, Started, Tick
from gdbprof.model.sources import Home
from gdbprof.pipeline.native_frames import NativeFrames
from gdbprof.pipeline.options import Options
from gdbprof.stacks.pairing import settled, unclaimed
from gdbprof.stacks.unwind import unwind
from gdbprof.symbols.address_space import AddressSpace
from gdbprof.symbols.libraries import Libraries
from gdbprof.targets.target import TargetFiles

_MAX_EARLIER = 256  # processes whose last address space is kept, for their next image to reuse
_PYTHON_ONLY = (
    "Only Python frames were read: native ones need a stop or a perf event, and --nonblocking could"
    " use neither. `gdbprof doctor` says why."
)
_KERNEL = (
    "Kernel frames show where a thread left its CPU. Unless the kernel is preemptible"
    " (preempt=full), that is the end of a system call, and not where the call spent its time."
)
_log = logging.getLogger(__name__)


class Unwound(NamedTuple):
    """A snapshot's two stacks, ready to be merged."""

    thread: Thread
    status: Status
    native: NativeStack
    python: PythonStack


class _Loaded(NamedTuple):
    process: Process
    target: TargetFiles
    code: AddressSpace | None
    home: Home | None


class PythonOnly:
    """Stands in for a pipeline that is waiting for gdb, and yields only Python frames."""

    def __init__(self, processes: Mapping[int, Process], redact: bool) -> None:
        self._processes, self._redact = dict(processes), redact

    def load(self, image: Image) -> None:
        self._processes[image.process.pid] = _shown(image.process, self._redact)

    def forget(self, pid: int) -> None:
        self._processes.pop(pid, None)

    def home(self, pid: int) -> None:
        return None

    def unwind(self, snapshot: Snapshot) -> Unwound:
        native = NativeStack(cut=Reason.NOT_UNWOUND if snapshot.native else None)
        return _unwound(self._processes[snapshot.pid], snapshot, native, snapshot.python)


def _shown(process: Process, redact: bool) -> Process:
    return dataclasses.replace(process, command=redacted(process.command)) if redact else process


def _unwound(
    process: Process, snapshot: Snapshot, native: NativeStack, python: PythonStack
) -> Unwound:
    thread, status = Thread(process, snapshot.tid, snapshot.name), snapshot.status
    # Of the threads of an interpreter that is collecting, only one has the collector's frame.
    if status.collecting and (native.frames or native.cut):
        roles = (frame.location.role for frame in native.frames)
        status = status._replace(collecting=Role.COLLECTOR in roles)
    below = snapshot.kernel + (WAITING_FOR_CPU,) * status.waits_for_cpu
    if snapshot.lacks_registers:
        native = NativeStack(cut=Reason.NOT_STOPPED)
    return Unwound(thread, status, native._replace(below=below) if below else native, python)


class Pipeline:
    """Read the ticks in the thread that made the pipeline, and pass each event on in order."""

    def __init__(
        self,
        source: Source,
        options: Options,
        environment: Mapping[bytes, bytes] | None = None,
        once: bool = False,
        libraries: Libraries | None = None,
        lacking: frozenset[int] = frozenset(),
    ) -> None:
        """Open the engine.

        `libraries`, if given, outlive this run. `lacking` are the threads that an earlier attempt
        could not unwind with the registers in /proc.
        """
        self.lacking = set(lacking)  # threads whose sleeps need more registers than /proc shows
        self.ended: Ended | None = None
        self._earlier: dict[int, AddressSpace] = {}
        self._opened: deque[_Loaded] = deque()  # images that are still to be passed on
        self._loaded: dict[int, _Loaded] = {}
        self._before_it: dict[int, _Loaded] = {}  # what was loaded when the last tick came
        self._redact = options.redact
        self._own_libraries = None
        self._is_remote = isinstance(source, Remote)
        with contextlib.ExitStack() as held:
            sampling = options.sampling(once)._replace(lacking=lacking)
            self.engine = open_engine(source, sampling, environment)
            held.callback(self.engine.close)
            if self.engine.is_native and not libraries:
                libraries = self._own_libraries = Libraries(self.engine.arch, options.symbols)
            held.pop_all()
        self.notes = [_PYTHON_ONLY] if options.native and not self.engine.is_native else []
        self.notes += [_KERNEL] if options.kernel else []
        self._libraries = libraries
        self.resolver = libraries.resolver if libraries else None
        self._held = contextlib.ExitStack()
        if self._own_libraries:
            self._held.callback(self._own_libraries.close)
        self._held.callback(self.engine.close)

    def start(self) -> Started:
        """A running process is sampled while gdb starts; a command waits until gdb is checked."""
        engine = self.engine
        if not engine.command:
            engine.begin(self._open)
        if not self._is_remote:
            self._start_gdb()
        if engine.command:
            engine.begin(self._open)
        while not isinstance(message := engine.get(1.0), Started):
            pass
        if self._is_remote:  # only now is its processor known
            self._start_gdb()
        return message

    def _start_gdb(self) -> None:
        if self._own_libraries:
            self._own_libraries.resolver.gdb.use(self.engine.arch)
            self._own_libraries.resolver.check_gdb()

    def close(self) -> None:
        self._held.close()

    def ticks(self, patience: float) -> Iterator[Tick | None]:
        """Yield ticks until the run ends, and None after each `patience` seconds without one."""
        while not isinstance(message := self.engine.get(patience), Ended):
            self._before_it = self._loaded
            yield message if isinstance(message, Tick) else None
        self.ended = message

    def waiting(self) -> list[Tick]:
        """The ticks that are queued behind the one that is being processed."""
        return [message for message in self.engine.waiting() if isinstance(message, Tick)]

    def python_only(self, is_within_tick: bool) -> PythonOnly:
        """A stand-in for the unfinished ticks, with the processes as they were before those."""
        loaded = self._before_it if is_within_tick else self._loaded
        return PythonOnly({pid: each.process for pid, each in loaded.items()}, self._redact)

    def close_unused(self) -> None:
        if self._own_libraries:
            self._own_libraries.close_unused()

    def load(self, image: Image) -> None:
        """From now on, unwind the process's snapshots with this image's mappings."""
        self._loaded = {**self._loaded, image.process.pid: self._opened.popleft()}

    def forget(self, pid: int) -> None:
        self._loaded = {other: each for other, each in self._loaded.items() if other != pid}
        self._earlier.pop(pid, None)

    def home(self, pid: int) -> Home | None:
        return self._loaded[pid].home

    def variable_at(self, pid: int, address: int) -> str:
        code = self._loaded[pid].code if pid in self._loaded else None
        return code.variable_at(address) if code else ""

    def native_frames(self, snapshot: Snapshot, native: NativeStack) -> NativeFrames | None:
        _, target, code, _ = self._loaded[snapshot.pid]
        return (
            NativeFrames(snapshot, native, code, target.memory)
            if code and snapshot.native
            else None
        )

    def unwind(self, snapshot: Snapshot) -> Unwound:
        process, _, code, _ = self._loaded[snapshot.pid]
        native, python = NativeStack(), snapshot.python
        try:
            if snapshot.native and code and not self._is_abandoned:
                code.generated.registered = snapshot.native.registered
                native = unwind(snapshot.native, code, python)
                python = settled(python, native)
                if native.cut is Reason.UNKNOWN_REGISTER and None in snapshot.native.registers:
                    self._ask_for_registers(snapshot.tid)
                if snapshot.status.gil not in (Gil.HELD, Gil.ABSENT):
                    python = unclaimed(python, native)
        except GdbprofError:
            raise
        except Exception:
            _log.exception("unwinding a sample of thread %d failed", snapshot.tid)
            native = NativeStack(cut=Reason.INTERNAL_ERROR)
        if snapshot.native and self._is_abandoned:
            native, python = NativeStack(cut=Reason.NOT_UNWOUND), snapshot.python
        return _unwound(process, snapshot, native, python)

    def _ask_for_registers(self, tid: int) -> None:
        if self.engine.may_stop_sleepers and tid not in self.lacking:
            self.lacking.add(tid)
            self.engine.ask_for_registers(tid)

    @property
    def _is_abandoned(self) -> bool:
        return self.resolver is not None and self.resolver.gdb.is_abandoned

    def threads(self) -> Iterator[tuple[Thread, Status]]:
        """All current threads, sampled or not, with the kernel's names.

        Any thread may call this.
        """
        for process, target, *_ in list(self._loaded.values()):
            with ignored(OSError):
                for tid in target.thread_ids():
                    with ignored(OSError):
                        name, state = target.thread_info(tid)
                        yield Thread(process, tid, name), Status(state)

    def _open(self, image: Image, target: TargetFiles) -> None:
        """Open the image's files. This asks gdb nothing, so any thread may do it."""
        pid, code = image.process.pid, None
        if self._libraries:
            self._libraries.resolver.gdb.use(self.engine.arch)
            if len(self._earlier) > _MAX_EARLIER:
                self._earlier.clear()
            code = self._libraries.address_space(image.mappings, target, self._earlier.get(pid))
            self._earlier[pid] = code
        self._opened.append(
            _Loaded(_shown(image.process, self._redact), target, code, target.home())
        )
