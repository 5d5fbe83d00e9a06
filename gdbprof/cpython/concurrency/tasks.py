"""Find the asyncio tasks of a thread's event loop, and copy them.

`prepare` lists and reads the tasks while the thread still runs. During the pause, `copy` has only
to confirm them and to read again those that have moved.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import NamedTuple

from gdbprof.cpython.concurrency.futures import C_TASK, TaskCopy, TaskReader, loop_of
from gdbprof.cpython.frame_groups import Chain
from gdbprof.cpython.objects import coroutines, dicts
from gdbprof.cpython.objects.coroutines import Phase
from gdbprof.cpython.objects.memo import Memo
from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.stack import StackReader
from gdbprof.model.log import ignored, log_ignored
from gdbprof.model.memory import WORD, Unreadable

MAX_LISTED = 200_000
MAX_AWAITERS = 100  # read beyond the tasks that were asked for
_LOOP_KEY = "__asyncio_running_event_loop__"
_ATTEMPTS = 3


class TasksCopy(NamedTuple):
    tasks: dict[int, TaskCopy]  # with those that are here only because they await another
    chosen: list[int]
    is_sampled: bool  # there were more than the limit
    weights: dict[int, int]  # how many each of a random few stands for


class _Registry(NamedTuple):
    """The containers in `asyncio.tasks`, which the C module shares. Zero for one that it lacks."""

    weak: int = 0
    eager: int = 0
    current: int = 0
    is_pure: bool = False  # there is no C module


class _TooMany(Exception):
    pass


def share_out(total: int, chosen: Sequence[int]) -> dict[int, int]:
    """Divide `total` among the chosen items as whole weights, as evenly as possible."""
    count = len(chosen)
    return {each: total * (n + 1) // count - total * n // count for n, each in enumerate(chosen)}


class Tasks:
    """Lists and copies tasks. A thread is identified by its state and that state's interpreter."""

    def __init__(self, objects: Objects, stacks: StackReader, cache: bool) -> None:
        self._objects = objects
        self._stacks = stacks
        self._reader = TaskReader(stacks)
        self._registries = Memo(objects, _registry, cache)
        self._loops = Memo(objects, running_loop, cache)
        self._tasks = Memo(objects, self._reader.read, cache)
        self._samples: dict[int, dict[int, int]] = {}  # weights, by thread state, if too many
        self._pure_loops: dict[int, int] = {}
        self._node_at = 0

    def prepare(self, state: int, interpreter: int, limit: int) -> None:
        """Read a thread's tasks before the pause.

        `limit` is how many suspended ones; zero for none.
        """
        self._samples.pop(state, None)
        self._pure_loops.pop(state, None)
        for _ in range(_ATTEMPTS):
            with ignored(Unreadable, _TooMany):
                self._search_pure_loop(state, interpreter)
                registry, loop = self._find_loop(state, interpreter)
                listed = self._current(state, registry, loop) if loop else []
                if loop and limit:
                    listed = self._list(state, interpreter, registry, MAX_LISTED)
                    if len(listed) > limit:
                        pending = self._pending(listed, loop)
                        listed = random.sample(pending, min(len(pending), limit))
                        self._samples[state] = share_out(len(pending), listed)
                self._with_awaiters(listed, len(listed) + MAX_AWAITERS)
                return

    def copy(self, state: int, interpreter: int, limit: int, running: Chain) -> TasksCopy | None:
        """Copy a thread's tasks; `running` holds its frames. None if it runs no event loop."""
        try:
            registry, loop = self._find_loop(state, interpreter)
            if not loop:
                return None
            chosen = self._current(state, registry, loop)
        except (Unreadable, _TooMany) as error:
            log_ignored(error)
            return None
        sample = self._samples.get(state)
        is_sampled = sample is not None and sum(sample.values()) > limit
        if sample is not None:
            chosen += sample
        elif limit or (registry.eager and self._is_nested(chosen, running)):
            try:
                chosen += self._list(state, interpreter, registry, 2 * limit or MAX_AWAITERS)
            except _TooMany:  # a burst since `prepare`
                is_sampled = bool(limit)
            except Unreadable as error:
                log_ignored(error)
        chosen = list(dict.fromkeys(chosen))
        tasks = self._with_awaiters(chosen, len(chosen) + MAX_AWAITERS)
        kept = [
            address
            for address in chosen
            if (task := tasks.get(address))
            and task.loop == loop
            and (
                any(frame in running for frame in task.chain)
                or (limit and task.phase in (Phase.CREATED, Phase.SUSPENDED))
            )
        ]
        return TasksCopy(tasks, kept, is_sampled, sample or {})

    def _is_nested(self, current: list[int], running: Chain) -> bool:
        """True if an eager task began inside another, whose coroutine is nearer the root."""
        own = {frame for task in self._tasks.get_all(current).values() for frame in task.chain}
        outermost = [f for f, raw in running.items() if self._stacks.is_generator(raw)][-1:]
        return bool(own) and not own.issuperset(outermost)

    def _find_loop(self, state: int, interpreter: int) -> tuple[_Registry, int]:
        registry = self._registries.get(interpreter)
        if not registry.weak:
            return registry, 0
        if registry.is_pure:
            return registry, self._pure_loops.get(state, 0)
        return registry, self._loops.get(state)

    def _search_pure_loop(self, state: int, interpreter: int) -> None:
        """Find a thread's loop without the C module, by the thread id that each loop stores."""
        objects, registry = self._objects, self._registries.get(interpreter)
        if registry.is_pure and registry.weak:
            pointer = objects.field(state, "thread.pointer")
            tasks = self._weak_members(registry.weak, MAX_LISTED)[:MAX_AWAITERS]
            for loop in {loop_of(objects, task) for task in tasks}:
                ident = dicts.attribute(objects, loop, "_thread_id")
                if objects.is_a(ident, "int") and objects.integer(ident) == pointer:
                    self._pure_loops[state] = loop

    def _current(self, state: int, registry: _Registry, loop: int) -> list[int]:
        objects = self._objects
        found = [task for key, task in dicts.pairs(objects, registry.current) if key == loop]
        if "thread.task" in objects.at and (task := objects.field(state, "thread.task")):
            found.append(task)
        return found

    def _list(self, state: int, interpreter: int, registry: _Registry, limit: int) -> list[int]:
        objects, at = self._objects, self._objects.at
        found = self._weak_members(registry.weak, limit)
        if registry.eager:
            found += objects.members(registry.eager)
        if "thread.tasks" in at:
            found += self._linked(state + at["thread.tasks"], limit)
        if "interpreter.tasks" in at:  # those whose first thread has ended
            found += self._linked(interpreter + at["interpreter.tasks"], limit)
        return found

    def _weak_members(self, references: int, limit: int) -> list[int]:
        objects = self._objects
        if objects.field(references, "set.used") > limit:
            raise _TooMany
        return list(objects.word_of_each(objects.members(references), objects.at["object.body"]))

    def _linked(self, head: int, limit: int) -> list[int]:
        """The tasks in a ring. From 3.14, each C task holds a node of its thread's ring."""
        objects, nodes = self._objects, dict[int, None]()
        node = objects.word(head)
        while node != head:
            if node in nodes:
                raise Unreadable("a ring of tasks is changing")
            if len(nodes) >= limit:
                raise _TooMany
            nodes[node] = None
            node = objects.word(node)
        if nodes and not self._node_at:
            first = next(iter(nodes))
            for offset in range(WORD, 64 * WORD, WORD):
                if objects.is_a(first - offset, C_TASK):
                    if self._reader.context_offset(objects, first - offset) + WORD == offset:
                        self._node_at = offset
                    break
        return [node - self._node_at for node in nodes] if self._node_at else []

    def _pending(self, tasks: list[int], loop: int) -> list[int]:
        """This loop's unfinished tasks. For speed, tasks written in Python are kept unchecked."""
        objects = self._objects
        kinds = objects.word_of_each(tasks, objects.at["object.type"])
        examples = dict(zip(kinds, tasks, strict=True))
        in_c = {kind for kind, task in examples.items() if objects.is_a(task, C_TASK)}
        kept = [task for task, kind in zip(tasks, kinds, strict=True) if kind not in in_c]
        tasks = [task for task, kind in zip(tasks, kinds, strict=True) if kind in in_c]
        loops = objects.word_of_each(tasks, objects.at["object.body"])
        if tasks := [task for task, own in zip(tasks, loops, strict=True) if own == loop]:
            offset = self._reader.context_offset(objects, tasks[0]) - 2 * WORD
            rows = zip(tasks, objects.word_of_each(tasks, offset), strict=True)
            owners = {coroutine: task for task, coroutine in rows if coroutine}
            finished = coroutines.are_finished(objects, list(owners))
            kept += [task for task, done in zip(owners.values(), finished, strict=True) if not done]
        return kept

    def _with_awaiters(self, wanted: list[int], limit: int) -> dict[int, TaskCopy]:
        found: dict[int, TaskCopy] = {}
        asked = set(wanted)
        while wanted:
            level = self._tasks.get_all(wanted)
            found.update(level)
            awaiters = {task.awaiter.task for task in level.values() if task.awaiter} - asked
            wanted = list(awaiters)[: max(limit - len(asked), 0)]
            asked.update(wanted)
        return found


def _registry(objects: Objects, interpreter: int) -> _Registry:
    module = dicts.module(objects, interpreter, "asyncio.tasks")
    if not module:
        return _Registry()
    weak = dicts.attribute(objects, module, "_scheduled_tasks")
    weak = weak or dicts.attribute(objects, module, "_all_tasks")
    return _Registry(
        weak and dicts.attribute(objects, weak, "data"),
        dicts.attribute(objects, module, "_eager_tasks"),
        dicts.attribute(objects, module, "_current_tasks"),
        is_pure=not dicts.module(objects, interpreter, "_asyncio"),
    )


def running_loop(objects: Objects, state: int) -> int:
    if "thread.loop" in objects.at:
        loop = objects.field(state, "thread.loop")
    else:
        own = objects.field(state, "thread.dict")
        loop = own and dicts.by_name(objects, own, _LOOP_KEY)
    if objects.is_a(loop, "_RunningLoopHolder"):  # up to 3.11
        loop = objects.first_member(loop)
    return 0 if objects.is_a(loop, "NoneType") else loop
