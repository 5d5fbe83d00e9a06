"""Turn copies of tasks and greenlets into frames, and put them among a thread's own."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from gdbprof.cpython.concurrency.greenlets import GreenletsCopy
from gdbprof.cpython.concurrency.tasks import TasksCopy
from gdbprof.cpython.frame_groups import Chain
from gdbprof.model.frames import GREENLET_MARKER, Frame, marker
from gdbprof.model.samples import Spans
from gdbprof.model.snapshots import Suspended, Task

Located = list[tuple[int, Frame]]  # root first; each frame with its address, or zero for a marker
Decode = Callable[[Chain], Located]
_UNREAD = marker("awaiting tasks not read")


class TaskWeaver:
    def __init__(self, copy: TasksCopy, decode: Decode, running: Chain) -> None:
        self._copy = copy
        self._own = {address: _bare(decode(task.chain)) for address, task in copy.tasks.items()}
        # Each running task by its outermost frame. There are several if one began eagerly.
        self._running = {
            frame: address
            for address in copy.chosen
            for frame in list(copy.tasks[address].chain)[-1:]
            if frame in running
        }

    def weave(self, frames: Located) -> Located:
        """Put each running task's name and awaiters before its outermost frame."""
        woven: Located = []
        for address, frame in frames:
            if task := self._running.get(address):
                woven += [(0, each) for each in self._heading(task, is_running=True)]
            woven.append((address, frame))
        return woven

    def suspended(self, spans_in: Callable[[int], Spans]) -> list[Suspended]:
        waiting = [task for task in self._copy.chosen if task not in self._running.values()]
        weights = self._copy.weights
        return [
            Suspended(
                (*self._heading(task, is_running=False), *self._own[task]),
                weights.get(task, 1),
                spans_in(self._copy.tasks[task].context),
                task,
            )
            for task in waiting
        ]

    def tree(self, frames: Located) -> list[Task]:
        """The tasks, each with its own frames. A running task takes its frames from `frames`."""
        own = dict(self._own)
        owner = 0
        for address, frame in frames:
            if address in self._running:
                own[owner := self._running[address]] = ()
            if owner:
                own[owner] += (frame,)
        tasks, running = self._copy.tasks, self._running.values()
        return [
            Task(at, task.name, own[at], task.awaiter.task if task.awaiter else 0, at in running)
            for at in self._copy.chosen
            for task in [tasks[at]]
        ]

    def _heading(self, address: int, is_running: bool) -> list[Frame]:
        """The frames of the tasks that await this task, root first, and then this task's name."""
        tasks, seen = self._copy.tasks, {address}
        frames = [marker(f"task {tasks[address].name}")]
        while (awaiter := tasks[address].awaiter) and awaiter.task not in seen:
            seen.add(address := awaiter.task)
            if address not in tasks:
                return [_UNREAD, *frames]
            if is_running and address in self._running.values():
                break  # it is in the stack already
            # In a TaskGroup's body, only its outermost frame is surely above the group.
            own = self._own[address] if awaiter.is_waiting else self._own[address][:1]
            frames[:0] = [marker(f"task {tasks[address].name}"), *own]
        return frames


def parents_of(copy: GreenletsCopy, decode: Decode) -> Located:
    """The frames of a greenlet's parents. Empty unless every parent can be decoded."""
    frames: Located = []
    for chain in reversed(copy.parents):
        if not (own := decode(chain)):
            return []
        frames += [(0, GREENLET_MARKER), *own] if frames else own
    return frames


def suspended_greenlets(copy: GreenletsCopy, decode: Decode) -> list[Task]:
    return [
        Task(address, "" if greenlet.parent else "main", frames, 0, False, is_greenlet=True)
        for address, greenlet in sorted(copy.suspended.items())
        if (frames := _bare(decode(greenlet.chain)))
    ]


def _bare(frames: Iterable[tuple[int, Frame]]) -> tuple[Frame, ...]:
    return tuple(frame for _, frame in frames)
