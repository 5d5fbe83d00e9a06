"""Read one asyncio task, written in C or in Python, and find the task that awaits it.

A future knows who waits for it only as callbacks, so those of asyncio's own are recognised. That
works on every version, and needs no look at any other task.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gdbprof.cpython.frame_groups import Chain
from gdbprof.cpython.objects import coroutines, dicts
from gdbprof.cpython.objects.coroutines import Phase
from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.stack import StackReader
from gdbprof.model.memory import WORD, Unreadable

C_TASK = "_asyncio.Task"
MAX_NAME = 200
_C_FUTURE = "_asyncio.Future"
_LOOP, _FIRST_CALLBACK, _MORE_CALLBACKS, _FUTURE_WORDS = 0, 1, 3, 8  # words after the header
_MAX_CALLBACKS = 8
_MAX_RELAYS = 16  # futures between a task and the one that awaits it
# Callbacks that pass a result on to a future in their closure: gather's, shield's and wait's.
_RELAYS = ("_done_callback", "_inner_done_callback", "_on_completion")


class Awaiter(NamedTuple):
    task: int
    is_waiting: bool  # false while it is still in the body of its TaskGroup


class TaskCopy(NamedTuple):
    loop: int
    name: str
    phase: Phase
    chain: Chain
    awaiter: Awaiter | None
    context: int = 0


class TaskReader:
    def __init__(self, stacks: StackReader) -> None:
        self._stacks = stacks
        self._context_at = 0

    def read(self, objects: Objects, task: int) -> TaskCopy:
        if objects.type_of(task).base(C_TASK):
            start = task + self.context_offset(objects, task) - 3 * WORD
            waiter, coroutine, name, context = objects.words(start, 4)
        else:
            objects.expect(task, "Future")
            members = ("_fut_waiter", "_coro", "_name", "_context")
            waiter, coroutine, name, context = (
                dicts.attribute(objects, task, each) for each in members
            )
        phase, frames = coroutines.frames_of(objects, coroutine)
        if phase is Phase.FOREIGN and _is_future(objects, waiter):
            phase = Phase.SUSPENDED
        chain = {frame: self._stacks.read_frame(objects.memory, frame) for frame in frames[::-1]}
        # From 3.12 a task keeps only its number until its name is asked for.
        is_numbered = objects.is_a(name, "int")
        text = f"Task-{objects.integer(name)}" if is_numbered else objects.text(name, MAX_NAME)
        return TaskCopy(
            loop_of(objects, task), text, phase, chain, _awaiter(objects, task, [task]), context
        )

    def context_offset(self, objects: Objects, task: int) -> int:
        """A C task's last objects are its waiter, coroutine, name and context, in that order.

        Where they begin changes even between patch releases, and the interpreter's debug
        information does not cover the module. So the first task shows it.
        """
        if not self._context_at:
            search = objects.unwitnessed
            words = search.words(task, min(search.expect(task, C_TASK).size // WORD, 64))
            for index in range(len(words) - 1, _FUTURE_WORDS, -1):
                if any(search.is_a(words[index], n) for n in ("Context", "_contextvars.Context")):
                    search.expect(words[index - 1], "str", "int")
                    self._context_at = index * WORD
                    break
            else:
                raise Unreadable("a task without a context")
        return self._context_at


def loop_of(objects: Objects, task: int) -> int:
    if objects.type_of(task).base(_C_FUTURE):
        return objects.word(task + objects.at["object.body"] + _LOOP * WORD)
    return dicts.attribute(objects, task, "_loop")


def _is_future(objects: Objects, address: int) -> bool:
    return objects.is_a(address, _C_FUTURE) or objects.is_a(address, "Future")


def _is_task(objects: Objects, address: int) -> bool:
    return objects.is_a(address, C_TASK) or (
        objects.is_a(address, "Task") and objects.is_a(address, "Future")
    )


def _awaiter(objects: Objects, future: int, seen: list[int]) -> Awaiter | None:
    """The first task that awaits this future, or else the task whose TaskGroup it is in."""
    owner = None
    for callback in _callbacks(objects, future):
        found = _woken_by(objects, callback)
        for relay in () if found else _relays(objects, callback):
            if not found and relay not in seen and len(seen) < _MAX_RELAYS:
                seen.append(relay)
                found = _awaiter(objects, relay, seen)
        if found and found.is_waiting:
            return found
        owner = owner or found
    return owner


def _callbacks(objects: Objects, future: int) -> Iterator[int]:
    if objects.type_of(future).base(_C_FUTURE):
        words = objects.words(future + objects.at["object.body"], _MORE_CALLBACKS + 1)
        if words[_FIRST_CALLBACK]:
            yield words[_FIRST_CALLBACK]
        others = words[_MORE_CALLBACKS]
    else:
        others = dicts.attribute(objects, future, "_callbacks")
    for pair in objects.items(others, _MAX_CALLBACKS) if others else ():
        yield from objects.items(pair, 1)


def _woken_by(objects: Objects, callback: int) -> Awaiter | None:
    name = objects.type_of(callback).name
    if name == "TaskWakeupMethWrapper":  # up to 3.9
        return Awaiter(objects.first_member(callback), True)
    if name == "builtin_function_or_method":
        task = objects.field(callback, "builtin.self")
        if _is_task(objects, task):
            # The PyMethodDef begins with the name; `task.cancel` may be a callback as well.
            label = objects.word(objects.first_member(callback))
            if objects.memory.read_some(label, 12) == b"task_wakeup\0":
                return Awaiter(task, True)
    elif name == "method":
        owner = dicts.attribute(objects, callback, "__self__")
        function = _asyncio_function(objects, dicts.attribute(objects, callback, "__func__"))
        if function == "__wakeup":
            return Awaiter(owner, True)
        if function == "_on_task_done":
            parent = dicts.attribute(objects, owner, "_parent_task")
            exit_waiter = dicts.attribute(objects, owner, "_on_completed_fut")
            if _is_task(objects, parent):
                return Awaiter(parent, _is_future(objects, exit_waiter))
    return None


def _relays(objects: Objects, callback: int) -> list[int]:
    """The futures that a callback would complete."""
    held: list[int] = []
    if objects.is_a(callback, "functools.partial"):  # wait_for, up to 3.11
        function = dicts.attribute(objects, callback, "func")
        if _asyncio_function(objects, function) == "_release_waiter":
            held += objects.items(dicts.attribute(objects, callback, "args"), 1)
    elif _asyncio_function(objects, callback) in _RELAYS:
        cells = objects.items(dicts.attribute(objects, callback, "__closure__"), 16)
        # Not witnessed: gather's count of finished children changes, and its future does not.
        search = objects.unwitnessed
        values = zip(cells, search.word_of_each(cells, objects.at["object.body"]), strict=True)
        held += [objects.first_member(cell) for cell, value in values if _is_future(search, value)]
    return [each for each in held if _is_future(objects, each) and not _is_task(objects, each)]


def _asyncio_function(objects: Objects, function: int) -> str:
    """The function's name if it is one of asyncio's, and otherwise empty."""
    if objects.type_of(function).name != "function":
        return ""
    code, search = objects.field(function, "function.code"), objects.unwitnessed
    folder = search.text(search.field(code, "code.file")).rpartition("/")[0]
    return search.text(search.field(code, "code.name")) if folder.endswith("asyncio") else ""
