"""Find the stacks in which an OpenMP or BLAS thread only waits for work, or for its team.

These runtimes wait by spinning, so the thread looks busy. In a stripped one, the waiting
functions are those in which workers are found with no work on their stack, and that call none.
Likewise, a stripped MPI's polling functions are those that run in a barrier or a probe.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from gdbprof.analysis import busy_waits
from gdbprof.analysis.origins import is_blas, is_nameless, is_openmp, is_system
from gdbprof.model.frames import Frame, Kind, marker
from gdbprof.recording.reader import RecordingReader

OPENMP_BARRIER = marker("OpenMP barrier")
BLAS_IDLE = marker("BLAS idle")
_OPENMP_WAITS = re.compile(r"(?i:.*barrier.*)|__kmp_(?:wait|suspend|flag)\w*.*|kmp_flag.*")
_BLAS_WAITS = ("blas_thread_server", "exec_blas", "exec_blas_async_wait")
_MAX_WALK = 40  # frames from the leaf


class Spinning:
    def __init__(self, recording: RecordingReader) -> None:
        self._recording = recording
        self._idle_in: set[tuple[str, str]] = set()  # by library and name
        self._calls_work: set[tuple[str, str]] = set()
        self._polling: set[Frame] = set()
        self._may_busy_wait = False
        self._learnt, self._frames_seen = 1, 0
        self.has_runtimes = False

    def learn(self) -> None:
        """Learn from the stacks that were added to the recording since the last call."""
        parents, frame_ids, frames = self._recording.tree
        runtime = {i for i, f in frames.items() if is_openmp(f.library) or is_blas(f.library)}
        new = (frames[i] for i in range(self._frames_seen + 1, len(frames) + 1))
        self._may_busy_wait = self._may_busy_wait or any(map(busy_waits.may_busy_wait, new))
        self._frames_seen = len(frames)
        self.has_runtimes = bool(runtime) or self._may_busy_wait
        for stack in range(self._learnt, len(parents)) if self._may_busy_wait else ():
            frame = frames[frame_ids[stack]]
            is_unknown = is_nameless(frame.name, frame.library) and busy_waits.is_mpi(frame.library)
            if is_unknown and busy_waits.only_waits(busy_waits.native_leaf(self._upwards(stack))):
                self._polling.add(busy_waits.function_of(frame))
        for stack in range(self._learnt, len(parents)) if runtime else ():
            frame, above = frames[frame_ids[stack]], parents[stack]
            if frame_ids[stack] in runtime:
                if is_openmp(frame.library) and self._is_all_of(frame.library, above):
                    self._idle_in.add((frame.library, frame.name))
            elif frame_ids[above] in runtime and not _is_filler(frame):
                caller = frames[frame_ids[above]]
                self._calls_work.add((caller.library, caller.name))
        self._learnt = len(parents)

    def marker_for(self, stack: int) -> Frame | None:
        if not self.has_runtimes:
            return None
        if self._may_busy_wait and (
            found := busy_waits.busy_wait(self._upwards(stack), self._polling)
        ):
            return found
        parents, frame_ids, frames = self._recording.tree
        yields = False
        for _ in range(_MAX_WALK):
            if not stack or not _is_filler(frame := frames[frame_ids[stack]]):
                break
            yields |= frame.name.endswith("sched_yield")
            stack = parents[stack]
        if not stack:
            return None
        if is_blas(frame.library):
            is_server = is_nameless(frame.name, frame.library) and self._is_all_of(
                "", parents[stack]
            )
            return BLAS_IDLE if yields or is_server or frame.name in _BLAS_WAITS else None
        key = frame.library, frame.name
        if is_nameless(frame.name, frame.library):
            return OPENMP_BARRIER if key in self._idle_in and key not in self._calls_work else None
        while stack and is_openmp((frame := frames[frame_ids[stack]]).library):
            if _OPENMP_WAITS.fullmatch(frame.name):
                return OPENMP_BARRIER
            stack = parents[stack]
        return None

    def _upwards(self, stack: int) -> Iterator[Frame]:
        parents, frame_ids, frames = self._recording.tree
        while stack:
            yield frames[frame_ids[stack]]
            stack = parents[stack]

    def _is_all_of(self, library: str, stack: int) -> bool:
        """True if a stack has only that library's frames below the start of its thread."""
        parents, frame_ids, frames = self._recording.tree
        for _ in range(_MAX_WALK):
            if not stack:
                return False
            frame = frames[frame_ids[stack]]
            if not (is_system(frame.library) or (library and frame.library == library)):
                return False
            if not (stack := parents[stack]):
                return is_system(frame.library)
        return False


def _is_filler(frame: Frame) -> bool:
    return frame.kind is Kind.MARKER or is_system(frame.library) or frame.name.endswith("@plt")
