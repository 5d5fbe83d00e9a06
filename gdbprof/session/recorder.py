"""Turn snapshots into samples: unwind, merge, and hand them to the recording."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from gdbprof.model.frames import Frame, Merge, NativeStack, PythonStack, Quality, Role, Run
from gdbprof.model.memory import LiveMemory
from gdbprof.model.samples import State, Status, Thread
from gdbprof.model.snapshots import Gone, Image, Note, Snapshot, Tick
from gdbprof.recording.writer import RecordingWriter
from gdbprof.stacks.merge import merge
from gdbprof.stacks.plumbing import tidy
from gdbprof.stacks.unwind import unwind
from gdbprof.symbols.address_space import AddressSpace, Libraries
from gdbprof.symbols.perf_map import PerfMap
from gdbprof.targets.mapped_files import open_mapped, root_of

_MAX_CACHED_FRAMES = 60_000


class Spaces:
    """Gives each image its address space. Runs on the receiving thread, and asks gdb nothing."""

    def __init__(self, libraries: Libraries | None) -> None:
        self._libraries = libraries
        self._last: dict[int, AddressSpace] = {}

    def attach(self, image: Image) -> Image:
        if self._libraries is None:
            return image
        if len(self._last) > 256:
            self._last.clear()
        tid, pid = image.reader, image.process.pid
        memory = LiveMemory(tid)
        earlier = self._last.get(pid)
        space = self._last[pid] = self._libraries.address_space(
            image.mappings,
            lambda mapping: open_mapped(tid, mapping, memory),
            root_of(tid),
            earlier,
            memory,
            (earlier and earlier.perf_map) or PerfMap.of(pid, tid),
        )
        return image._replace(code=space)


def native_stack(snapshot: Snapshot, image: Image) -> NativeStack:
    if snapshot.native is None or image.code is None:
        return NativeStack()
    return unwind(snapshot.native, image.code, snapshot.python)


def true_status(status: Status, native: NativeStack) -> Status:
    """Of the threads of an interpreter that is collecting, only one has the collector's frame."""
    if status.collecting and native.frames:
        roles = (frame.location.role for frame in native.frames)
        return status._replace(collecting=Role.COLLECTOR in roles)
    return status


def tidy_merge(native: NativeStack, python: PythonStack, collecting: bool) -> Merge:
    merged = merge(native, python, collecting)
    return merged._replace(frames=tidy(merged.frames))


class _Stored(NamedTuple):
    """A sample's ids in the recording."""

    thread: int
    status: int
    merge: int
    quality: Quality


class Recorder:
    def __init__(self, writer: RecordingWriter, cache: bool = True) -> None:
        self._writer = writer
        self._limit = _MAX_CACHED_FRAMES if cache else 0
        self._images: dict[int, Image] = {}
        self._last: dict[int, tuple[int, list[_Stored]]] = {}  # by tid, with the pid
        self._merges: dict[tuple[NativeStack, PythonStack, bool], tuple[int, Quality]] = {}
        self._cached_frames = 0
        self.qualities: Counter[Quality] = Counter()
        self.notes: dict[str, None] = {}
        self.has_seen_python = False

    def add(self, tick: Tick) -> None:
        add_sample, qualities = self._writer.add_sample, self.qualities
        for event in tick.events:
            if isinstance(event, Snapshot):
                stored = self._store(event)
                self._last[event.tid] = event.pid, stored
                pause = event.pause
                for number, time in event.moments:
                    for thread, status, merge_id, quality in stored:
                        add_sample(time, number, thread, status, merge_id, pause)
                        qualities[quality] += 1
                        pause = 0.0
            elif isinstance(event, Image):
                self._images[event.process.pid] = event
                self.has_seen_python |= bool(event.process.python)
            elif isinstance(event, Gone):
                self._forget(event)
            elif isinstance(event, Note):
                self.notes[event.text] = None
        if tick.moment:
            number, time = tick.moment
            for tid in tick.unmoved:
                for thread, status, merge_id, quality in self._last.get(tid, (0, ()))[1]:
                    add_sample(time, number, thread, status, merge_id)
                    qualities[quality] += 1

    def _forget(self, gone: Gone) -> None:
        if gone.tid is None:
            self._images.pop(gone.pid, None)
            self._last = {tid: last for tid, last in self._last.items() if last[0] != gone.pid}
        else:
            self._last.pop(gone.tid, None)

    def _store(self, snapshot: Snapshot) -> list[_Stored]:
        image, writer = self._images[snapshot.pid], self._writer
        native = native_stack(snapshot, image)
        status = true_status(snapshot.status, native)
        thread = writer.thread_id(Thread(image.process, snapshot.tid, snapshot.name))
        merged = self._merge(native, snapshot.python, status.collecting)
        stored = [_Stored(thread, writer.status_id(status), *merged)]
        if snapshot.suspended:
            waiting = writer.status_id(Status(State.SUSPENDED))
            stored += [_Stored(thread, waiting, *self._alone(each)) for each in snapshot.suspended]
        return stored

    def _alone(self, frames: tuple[Frame, ...]) -> tuple[int, Quality]:
        return self._merge(NativeStack(), PythonStack((Run(0, frames),)), collecting=False)

    def _merge(
        self, native: NativeStack, python: PythonStack, collecting: bool
    ) -> tuple[int, Quality]:
        found = self._merges.get(key := (native, python, collecting))
        if found is None:
            merged = tidy_merge(native, python, collecting)
            self._cached_frames += len(merged.frames) + 1
            if self._cached_frames > self._limit:
                self._merges.clear()
                self._cached_frames = 0
            found = self._merges[key] = (
                self._writer.merge_id(merged, native, python),
                merged.quality,
            )
        return found
