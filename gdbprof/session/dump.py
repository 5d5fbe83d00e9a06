"""Every thread's stack at one moment, from a live process or a core file."""

from __future__ import annotations

import contextlib
import dataclasses
import signal
from dataclasses import dataclass, field
from pathlib import Path

from gdbprof.builds import layout_sources
from gdbprof.builds.interpreter import InterpreterFinder, NoLayout
from gdbprof.gdb.resolver import Resolver
from gdbprof.linux import access
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import Frame, NativeStack, Quality, Reason
from gdbprof.model.samples import Process, State, Status, Thread
from gdbprof.model.snapshots import Image, Note, Options, Snapshot, Task, Variable
from gdbprof.session.pipeline import Pipeline
from gdbprof.session.recorder import native_stack, tidy_merge, true_status
from gdbprof.stacks.merge import gap
from gdbprof.symbols.address_space import Libraries
from gdbprof.targets import reader
from gdbprof.targets.core import Core
from gdbprof.targets.live_thread import stopped_context


@dataclass(frozen=True, slots=True)
class ThreadDump:
    thread: Thread
    status: Status
    stack: tuple[Frame, ...]  # merged, root first, plumbing included
    quality: Quality
    reason: Reason | None
    locals: tuple[tuple[Variable, ...], ...]  # for each frame of `stack`, if they were asked for
    tasks: tuple[Task, ...]  # its event loop's, and its suspended greenlets, likewise
    # What the merge was made from. Not part of the public library.
    _snapshot: Snapshot = field(repr=False, compare=False)
    _native: NativeStack = field(repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Dump:
    threads: tuple[ThreadDump, ...]
    notes: tuple[str, ...] = ()


def dump_process(pid: int, options: Options) -> Dump:
    """Threads are copied one after another, within a few milliseconds."""
    images: dict[int, Image] = {}
    threads, notes = [], []
    with contextlib.closing(
        Pipeline(pid, dataclasses.replace(options, idle=True, task_tree=True), once=True)
    ) as run:
        run.start()
        for event in (event for tick in run.ticks(1.0) if tick for event in tick.events):
            if isinstance(event, Image):
                images[event.process.pid] = event
            elif isinstance(event, Snapshot):
                threads.append(_thread_dump(event, images[event.pid]))
            elif isinstance(event, Note):
                notes.append(event.text)
    if not threads:
        raise access.NoSuchProcess(pid)
    return Dump(_in_order(threads, pid), tuple(dict.fromkeys(notes)))


def dump_core(path: Path, options: Options, root: str = "") -> Dump:
    options = dataclasses.replace(options, task_tree=True)
    with contextlib.ExitStack() as held:
        core = held.enter_context(contextlib.closing(Core(path, root)))
        mappings = core.code_mappings()
        missing = [m.name for m in mappings if m.path[:1] == "/" and not core.has_file(m)]
        layout = layout_sources.load_file(Path(options.layout)) if options.layout else None
        found = InterpreterFinder(layout, options.debug_dirs).find(
            mappings, core, core.open_mapped, root
        )
        if found is None:
            raise _no_interpreter(path, core, missing)
        if found.runtime is None:
            if core.is_truncated:
                raise GdbprofError(f"{path} is cut off.", _WHOLE_CORE)
            raise NoLayout(found.build, layout)
        source = found.runtime.layout.source
        image = Image(Process(core.pid, core.command, core.parent, str(found.build), source), (), 0)
        if options.native:
            resolver = held.enter_context(
                contextlib.closing(Resolver(options.gdb, options.debuginfod))
            )
            resolver.start()
            libraries = held.enter_context(
                contextlib.closing(Libraries(resolver, options.debug_dirs))
            )
            code = libraries.address_space(mappings, core.open_mapped, root, memory=core)
            image = image._replace(code=code)
        threads = []
        for thread in core.threads:
            context = stopped_context(State.STOPPED, thread.registers, core.home_of(thread))
            reader.prepare(found.runtime, context.pointer, options, core.heap)
            copy = reader.copy_thread(core, found.runtime, context, options)
            name = core.name if thread.tid == core.pid else ""  # a core names only the first
            threads.append(
                _thread_dump(reader.snapshot_of(copy, core.pid, thread.tid, name), image)
            )
    notes = [f"{name} is missing here, or is another build." for name in dict.fromkeys(missing)]
    notes += dict.fromkeys(note for each in threads for note in each._snapshot.notes)
    if core.is_truncated:
        notes.append(f"The core file is cut off. {_WHOLE_CORE}")
    if 0 < (number := core.threads[0].signal) < signal.NSIG and number != signal.SIGSTOP:
        notes.append(
            f"Thread {core.threads[0].tid} got signal {number} ({signal.strsignal(number)})."
        )
    return Dump(_in_order(threads, core.pid), tuple(notes))


_WHOLE_CORE = "Make a whole one, with `ulimit -c unlimited` and enough space."


def _no_interpreter(path: Path, core: Core, missing: list[str]) -> GdbprofError:
    if core.is_truncated:
        return GdbprofError(f"{path} is cut off.", _WHOLE_CORE)
    if missing:
        likeliest = next((name for name in missing if "python" in name.rpartition("/")[2]), None)
        return GdbprofError(
            f"{path} needs {likeliest or missing[0]}, which is missing here or is another build.",
            "Read it where it was made, or name a copy of that file system with --root DIR.",
        )
    return GdbprofError(
        f"{path} is a core of `{core.command}`, which is not a Python process.",
        "Give the core of a process that runs CPython; gdb itself reads any other.",
    )


def _in_order(threads: list[ThreadDump], pid: int) -> tuple[ThreadDump, ...]:
    def place(each: ThreadDump) -> tuple[bool, int, bool, int]:
        own, tid = each.thread.process.pid, each.thread.tid
        return own != pid, own, tid != own, tid

    return tuple(sorted(threads, key=place))


def _thread_dump(snapshot: Snapshot, image: Image) -> ThreadDump:
    native = native_stack(snapshot, image)
    status = true_status(snapshot.status, native)
    merged = tidy_merge(native, snapshot.python, status.collecting)
    return ThreadDump(
        Thread(image.process, snapshot.tid, snapshot.name),
        status,
        merged.frames,
        merged.quality,
        merged.reason,
        _locals_by_frame(merged.frames, snapshot),
        snapshot.tasks,
        snapshot._replace(native=None),
        native,
    )


def _locals_by_frame(
    stack: tuple[Frame, ...], snapshot: Snapshot
) -> tuple[tuple[Variable, ...], ...]:
    """Match from the leaf, where the merged stack has every Python frame in order."""
    frames = [frame for run in snapshot.python.runs for frame in run.frames]
    waiting = list(zip(frames, snapshot.locals, strict=False))
    found: list[tuple[Variable, ...]] = []
    for frame in reversed(stack):
        if frame == gap(Reason.TOO_DEEP):
            waiting.clear()
        found.append(waiting.pop()[1] if waiting and waiting[-1][0] == frame else ())
    return tuple(reversed(found))
