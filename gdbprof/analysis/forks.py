"""Find the frame at which a forked worker's own work begins.

A fork copies the parent's stack, so a worker's samples all begin with the line that started it.
The worker never returns to those frames, and they do not wait for it, so its time is not theirs.
Only libraries whose workers never return are known here. After a plain `os.fork()` the child goes
on in the same function, whose lines are then rightly its own.
"""

from __future__ import annotations

from gdbprof.model.frames import Frame, Kind, marker
from gdbprof.recording.reader import StackTree

FORKED = marker("forked")
# For a function that only a child calls: the function that forks, and the end of that one's file.
_ENTRIES = {
    # multiprocessing and Celery's billiard; the second pair is Python 2's
    "_bootstrap": [("_launch", "/popen_fork.py"), ("__init__", "/multiprocessing/forking.py")],
    "init_process": [("spawn_worker", "/gunicorn/arbiter.py")],
    "main_work_horse": [("fork_work_horse", ".py")],  # RQ, whose users may override it
}
_MOST_BETWEEN = 40  # native frames between a call and its Python caller


def may_begin_worker(frame: Frame) -> bool:
    return frame.kind is Kind.PYTHON and frame.name in _ENTRIES


def begins_worker(tree: StackTree, stack: int) -> bool:
    """True if every frame above the last one of this stack was inherited from the parent."""
    parents, frame_ids, frames = tree
    if not may_begin_worker(entry := frames[frame_ids[stack]]):
        return False
    for _ in range(_MOST_BETWEEN):
        if not (stack := parents[stack]):
            break
        if (caller := frames[frame_ids[stack]]).kind is Kind.PYTHON:
            forkers = _ENTRIES[entry.name]
            return any(caller.name == name and caller.file.endswith(end) for name, end in forkers)
    return False
