"""Waits for the interpreter itself: for the GIL, and for a free-threaded build's stop-the-world."""

from __future__ import annotations

import re

from gdbprof.model.samples import Gil
from gdbprof.model.waits import Wait
from gdbprof.waits.process import HELD_BY, DumpedProcess, Seen

GIL, STOPPING, STOPPED = "GIL", "stop-the-world", "stopped world"
# These waiters wake every few milliseconds to ask again, yet cannot go on before the holder does.
POLLING = (GIL, STOPPING)
_STOPS = re.compile(r"\b(?:stop_the_world|_PyEval_StopTheWorld)")
_QUEUES = re.compile(r"\b_?PyMutex_Lock")  # behind another thread that stops the world
_ATTACHES = re.compile(r"\b(?:tstate_wait_attach|_PyThreadState_Attach)\b")
_LEAF_FRAMES = 16


def interpreter_wait(process: DumpedProcess, each: Seen) -> Wait | None:
    gil = each.dump.status.gil
    if gil is Gil.WAITING or (gil is Gil.NEITHER and "take_gil" in _leaf(each)):
        holders = tuple(t.who for t in process.threads if t.dump.status.gil is Gil.HELD)
        return Wait(GIL, GIL, "for the GIL", HELD_BY, holders * (len(holders) == 1))
    if gil is not Gil.ABSENT:
        return None
    if _stops_the_world(each):
        others = (t for t in process.threads if t is not each and not _is_stopped(t))
        holders = tuple(other.who for other in others if other.blockage.is_attached)
        return Wait(STOPPING, "", "to stop the world", ", which is held up by", holders)
    if _is_stopped(each):
        holders = tuple(other.who for other in process.threads if _stops_the_world(other))
        return Wait(STOPPED, "", "for the end of a stop-the-world pause", ", begun by", holders)
    return None


def _leaf(each: Seen) -> str:
    return " ".join(frame.name for frame in each.dump.stack[-_LEAF_FRAMES:] if frame.library)


def _stops_the_world(each: Seen) -> bool:
    names = _leaf(each)
    return bool(_STOPS.search(names)) and not (_QUEUES.search(names) or _ATTACHES.search(names))


def _is_stopped(each: Seen) -> bool:
    names = _leaf(each)
    is_parked = _ATTACHES.search(names) or (_STOPS.search(names) and _QUEUES.search(names))
    return bool(is_parked and each.blockage.around_futex)
