"""Check the optional offsets of a layout against live objects.

A patch release may add a member to the state of a thread or an interpreter, which moves all that
follow. Offsets in objects need no such check: an object's type is checked whenever it is read.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

from gdbprof.cpython.runtime import Runtime
from gdbprof.model.log import ignored
from gdbprof.model.memory import WORD, Unreadable, read_int, read_word

_TRIES = 5  # the target keeps running, so a check can fail by chance
_MAX_STATES = 16
_TYPE_FLAG, _DICT_FLAG = 1 << 31, 1 << 29  # of tp_flags
# The feature that is turned off if a field does not fit.
FEATURES = {
    **dict.fromkeys(["thread.loop", "thread.task", "thread.tasks"], "asyncio tasks"),
    "interpreter.tasks": "asyncio tasks whose thread has ended",
    "thread.dict": "asyncio tasks and greenlets",
    "interpreter.modules": "threads' names, tasks and greenlets",
    "interpreter.gil": "the GIL",
    **dict.fromkeys(["interpreter.collecting", "runtime.collecting"], "garbage collections"),
}


def unfit_fields(runtime: Runtime) -> list[str]:
    checks: dict[str, Callable[[Runtime, int], bool]] = {
        **dict.fromkeys(["thread.loop", "thread.task"], _holds_object),
        **dict.fromkeys(["thread.tasks", "interpreter.tasks"], _heads_ring),
        **dict.fromkeys(["thread.dict", "interpreter.modules"], _holds_dict),
        **dict.fromkeys(["interpreter.collecting", "runtime.collecting"], _is_flag),
        "interpreter.gil": _holds_gil,
    }
    return [
        field
        for field, check in checks.items()
        if field in runtime.layout
        and not any(_passes(runtime, field, partial(check, runtime)) for _ in range(_TRIES))
    ]


def _passes(runtime: Runtime, field: str, check: Callable[[int], bool]) -> bool:
    try:
        owners = list(_owners(runtime, field.partition(".")[0]))[:_MAX_STATES]
    except Unreadable:  # no evidence against the offset
        return True
    with ignored(Unreadable):
        return all(check(owner + runtime.layout[field]) for owner in owners)
    return False


def _owners(runtime: Runtime, kind: str) -> Iterable[int]:
    if kind == "thread":
        return (state.address for states in runtime.thread_states().values() for state in states)
    return runtime.interpreters() if kind == "interpreter" else [runtime.variables["_PyRuntime"]]


def _type_flags(runtime: Runtime, address: int) -> int:
    kind = read_word(runtime.memory, address + runtime.layout["object.type"])
    return read_word(runtime.memory, kind + runtime.layout["type.flags"])


def _holds_object(runtime: Runtime, place: int) -> bool:
    if not (address := read_word(runtime.memory, place)):
        return True
    kind = read_word(runtime.memory, address + runtime.layout["object.type"])
    return bool(_type_flags(runtime, kind) & _TYPE_FLAG)


def _holds_dict(runtime: Runtime, place: int) -> bool:
    address = read_word(runtime.memory, place)
    return not address or bool(_type_flags(runtime, address) & _DICT_FLAG)


def _heads_ring(runtime: Runtime, place: int) -> bool:
    first = read_word(runtime.memory, place)
    if not first:  # it has not been set up yet
        return not read_word(runtime.memory, place + WORD)
    return read_word(runtime.memory, first + WORD) == place


def _is_flag(runtime: Runtime, place: int) -> bool:
    return read_int(runtime.memory, place) in (0, 1)


def _holds_gil(runtime: Runtime, place: int) -> bool:
    lock = read_word(runtime.memory, place)
    return not lock or read_int(runtime.memory, lock + runtime.layout["gil.locked"]) in (-1, 0, 1)
