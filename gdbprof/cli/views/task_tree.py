"""A thread's tasks as a tree: each stands under the task that awaits it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from gdbprof.analysis.display import Display, frame_label
from gdbprof.cli.terminal import styled
from gdbprof.model.snapshots import Task
from gdbprof.output.text import printable

MAX_INDENT = 20  # levels; deeper tasks stay at this one


def task_lines(tasks: Sequence[Task], display: Display) -> Iterator[str]:
    """Draw the tree. Frames are innermost first, as in a thread's stack."""
    for depth, task in _in_order(tasks):
        indent = "  " + "    " * min(depth, MAX_INDENT)
        title = "Greenlet" if task.is_greenlet else "Task"
        title += f' "{printable(task.name)}"' if task.name else f" at {task.address:#x}"
        state = "running" if task.is_running else "suspended"
        yield f"{indent}{styled(title, 'heading')}: {state}"
        for frame in reversed(task.frames):
            yield f"{indent}  " + styled(printable(frame_label(frame, display)), frame.kind.value)


def task_data(tasks: Sequence[Task]) -> list[dict[str, Any]]:
    """A flat list, since tasks can nest deeper than a JSON reader allows. Frames are root first."""
    known = {task.address for task in tasks}
    return [
        {
            "id": task.address,
            "kind": "greenlet" if task.is_greenlet else "task",
            "name": task.name,
            "running": task.is_running,
            "awaited_by": task.awaiter if task.awaiter in known else None,
            "frames": [{**frame._asdict(), "kind": frame.kind.value} for frame in task.frames],
        }
        for _, task in _in_order(tasks)
    ]


def _in_order(tasks: Sequence[Task]) -> Iterator[tuple[int, Task]]:
    """Walk depth first. Tasks that await each other in a cycle have no root, and come last."""
    ordered = sorted(tasks, key=_place)
    children = defaultdict(list)
    for task in ordered:
        children[task.awaiter].append(task)
    left = {task.address for task in tasks}
    for root in [task for task in ordered if task.awaiter not in left] + ordered:
        waiting = [(0, root)]
        while waiting:
            depth, task = waiting.pop()
            if task.address in left:
                left.remove(task.address)
                yield depth, task
                waiting += [(depth + 1, child) for child in reversed(children[task.address])]


def _place(task: Task) -> tuple[bool, bool, str]:
    """A sort key by which Task-9 comes before Task-10."""
    return task.is_greenlet, not task.name, re.sub(r"\d+", lambda n: n[0].zfill(20), task.name)
