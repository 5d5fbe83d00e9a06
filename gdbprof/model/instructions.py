"""What an instruction does to the general registers, to memory and to the flow of control.

A register is its index in the architecture's list. Whatever is not a copy plus a constant gives
an unknown value.
"""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class Flow(Enum):
    NEXT = "next"
    CALL = "call"
    JUMP = "jump"  # without a target, to anywhere: a switch, or a tail call through a pointer
    BRANCH = "branch"  # to the target, or to the next instruction
    RETURN = "return"
    TAIL_CALL = "tail call"  # through a fixed slot, so certainly to a function's entry
    STOP = "stop"  # a trap, or bytes that are not an instruction


class Reference(Enum):
    """How an instruction refers to an address of code."""

    CALL = "call"
    JUMP = "jump"
    ADDRESS = "address"  # it makes a pointer


class Assign(NamedTuple):
    register: int
    source: int | None = None  # None for an unknown value
    offset: int = 0


class Load(NamedTuple):
    register: int
    base: int
    offset: int


class Store(NamedTuple):
    source: int | None
    base: int
    offset: int
    size: int


Effect = Assign | Load | Store


class Instruction(NamedTuple):
    flow: Flow = Flow.NEXT
    effects: tuple[Effect, ...] = ()
    target: int | None = None
