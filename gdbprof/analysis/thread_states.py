"""What each sample's thread was doing: running Python or native code, or waiting, and for what."""

from __future__ import annotations

from collections.abc import Iterator

from gdbprof.analysis.my_lines import LineAttributor
from gdbprof.analysis.profile import Batch, Part
from gdbprof.analysis.wait_objects import is_waiting
from gdbprof.analysis.wait_sites import GIL
from gdbprof.model.frames import Reason
from gdbprof.model.samples import Gil

PYTHON, NATIVE, UNKNOWN = _RUNNING = "Python", "native code", "unknown code"
FOR_GIL, FOR_CPU, FOR_WORK = "the GIL", "a CPU", "work"
ACTIVE = (*_RUNNING, FOR_GIL, FOR_CPU)


class ThreadStates:
    """Give each sample's state: a constant above, or the title of the object that it waits for."""

    def __init__(self, part: Part, attributor: LineAttributor) -> None:
        self._part, self._attributor = part, attributor

    def of(self, status_id: int, merge: int) -> str:
        part, status = self._part, self._part.recording.statuses[status_id]
        if status.gil is Gil.WAITING:
            return FOR_GIL
        if is_waiting(status):
            if part.idle.reason(status_id, merge):
                return FOR_WORK
            found = part.wait_objects.of(status_id, merge).object
            return FOR_GIL if found.kind == GIL else found.title
        if status.waits_for_cpu:
            return FOR_CPU
        stacks, verdict_ids, verdicts = part.recording.merges
        if verdicts[verdict_ids[merge]].reason in (Reason.NOT_COPIED, Reason.INTERNAL_ERROR):
            return UNKNOWN
        is_native = self._attributor.is_in_library(stacks[merge])
        return NATIVE if is_native or status.gil is Gil.NEITHER else PYTHON

    def in_batch(self, batch: Batch) -> Iterator[str]:
        samples = list(zip(batch.statuses, batch.merges, strict=True))
        return map({each: self.of(*each) for each in set(samples)}.__getitem__, samples)


def in_words(state: str) -> str:
    """A state as the words that follow "the thread was"."""
    return f"running {state}" if state in _RUNNING else f"waiting for {state}"
