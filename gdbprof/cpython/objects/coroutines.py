"""Follow a suspended coroutine down through whatever it awaits."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto

from gdbprof.cpython.layout import TAG_BITS
from gdbprof.cpython.objects.reader import Objects
from gdbprof.model.log import ignored
from gdbprof.model.memory import WORD, Unreadable, read

MAX_AWAITS = 2_000
_GENERATORS = ("coroutine", "generator", "async_generator")  # which begin with the same members
_WRAPPERS = (
    *("coroutine_wrapper", "anext_awaitable"),
    *("async_generator_asend", "async_generator_athrow"),
)
_YIELD_FROM = 72  # the opcode, up to 3.10


class Phase(Enum):
    CREATED = auto()
    SUSPENDED = auto()
    EXECUTING = auto()
    FINISHED = auto()
    FOREIGN = auto()  # it has no Python frame: one of Cython's, or a future


def frames_of(objects: Objects, coroutine: int) -> tuple[Phase, list[int]]:
    """A coroutine's phase, and its frames, outermost first. An executing one gives only its own."""
    own, frame, name = _inspect(objects, coroutine)
    phase, frames = own, [frame] if frame else []
    # One that is just yielding may not have put its stack in order yet.
    with ignored(Unreadable):
        while phase is Phase.SUSPENDED and len(frames) < MAX_AWAITS:
            if name == "generator" and not _delegates(objects, coroutine, frame):
                break
            coroutine = _unwrapped(objects, _awaited(objects, frame))
            phase, frame, name = _inspect(objects, coroutine)
            if phase is Phase.SUSPENDED:
                if frame in frames:
                    break
                frames.append(frame)
    return own, frames


def are_finished(objects: Objects, addresses: Sequence[int]) -> list[bool]:
    """Whether each coroutine has finished. False for one that is not a native coroutine."""
    at = objects.at
    kinds = objects.word_of_each(addresses, at["object.type"])
    native = {kind for kind in set(kinds) if objects.types.at(kind).name == "coroutine"}
    asked = [address for address, kind in zip(addresses, kinds, strict=True) if kind in native]
    if "generator.frame" in at:
        last = max(objects.conventions.generator_states, default=0)
        states = objects.word_of_each(asked, at["generator.state"])
        answers = [last < state & 0xFF < 0x80 for state in states]
    else:
        answers = [not frame for frame in objects.word_of_each(asked, at["generator.frame_object"])]
    finished = {address for address, answer in zip(asked, answers, strict=True) if answer}
    return [address in finished for address in addresses]


def _unwrapped(objects: Objects, address: int) -> int:
    for _ in _WRAPPERS:
        if objects.type_of(address).name not in _WRAPPERS:
            break
        address = objects.first_member(address)
    return address


def _inspect(objects: Objects, address: int) -> tuple[Phase, int, str]:
    kind, at = objects.type_of(address), objects.at
    if kind.name not in _GENERATORS or not kind.is_static:
        return Phase.FOREIGN, 0, ""
    if "generator.frame" in at:
        frame, state = (
            address + at["generator.frame"],
            objects.number(address, "generator.state", 1),
        )
    elif not (frame := objects.field(address, "generator.frame_object")):
        return Phase.FINISHED, 0, ""
    elif objects.conventions.generator_states:
        state = objects.number(frame, "frame.generator_state", 1)
    elif not objects.field(frame, "frame.stack_pointer"):
        return Phase.EXECUTING, frame, kind.name
    else:
        has_started = objects.number(frame, "frame.instruction_index") >= 0
        return Phase.SUSPENDED if has_started else Phase.CREATED, frame, kind.name
    if len(objects.conventions.generator_states) != 2:
        raise Unreadable("the layout lacks the states of generators")
    created, executing = objects.conventions.generator_states
    if not created <= state <= executing:
        return Phase.FINISHED, 0, ""
    phases = {created: Phase.CREATED, executing: Phase.EXECUTING}
    return phases.get(state, Phase.SUSPENDED), frame, kind.name


def _delegates(objects: Objects, generator: int, frame: int) -> bool:
    """True if a suspended generator is in `yield from`, and not at a plain `yield`."""
    conventions = objects.conventions
    if conventions.delegating_states:
        return objects.number(generator, "generator.state", 1) in conventions.delegating_states
    if "frame.instruction" in objects.at:  # the RESUME that comes next says what it resumes from
        return read(objects.memory, objects.field(frame, "frame.instruction") + 3, 1)[0] >= 2
    bytecode = objects.field(objects.field(frame, "frame.code"), "code.bytecode")
    following = objects.number(frame, "frame.instruction_index") * conventions.index_scale + 2
    return (
        read(objects.memory, bytecode + objects.at["bytes.data"] + following, 1)[0] == _YIELD_FROM
    )


def _awaited(objects: Objects, frame: int) -> int:
    at = objects.at
    if "frame.stack_pointer" in at:
        top = objects.field(frame, "frame.stack_pointer")
    else:
        bottom = objects.field(frame, "frame.stack") if "frame.stack" in at else 0
        bottom = bottom or frame + at["frame.locals"]
        top = bottom + WORD * objects.number(frame, "frame.stack_depth")
    return objects.word(top - WORD * objects.conventions.delegate_depth) & ~TAG_BITS
