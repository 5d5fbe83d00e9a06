"""How to get from a frame's registers to its caller's, at one address in the code.

This is what call frame information (CFI) says of one instruction. A register is its index in the
architecture's list.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gdbprof.model.frames import CodeLocation, Evidence, Reason
from gdbprof.model.memory import WORD


class Formula(NamedTuple):
    """A register plus the first offset. Each further offset is added after loading a word."""

    register: int
    offsets: tuple[int, ...]


class Rule(NamedTuple):
    # For each register that the caller does not simply share, how to compute it, or None.
    changes: tuple[tuple[int, Formula | None], ...] = ()
    is_signal: bool = False  # the "caller" was interrupted, and all its registers are restored
    is_outermost: bool = False
    # In nearly every rule, the caller's sp is a register plus a distance, and each changed register
    # was saved some words from there. Then `base` is that register; otherwise it is -1.
    base: int = -1
    distance: int = 0
    saved: tuple[tuple[int, int], ...] = ()
    is_outermost_if_zero: int | None = None  # the register that tells a new thread from its parent

    @classmethod
    def of(
        cls, changes: Sequence[tuple[int, Formula | None]], sp: int, is_signal: bool = False
    ) -> Rule:
        """Build a rule, with its fast form if it has one. `sp` is the stack pointer's index."""
        general = cls(tuple(changes), is_signal)
        top = dict(changes).get(sp)
        if is_signal or top is None or len(top.offsets) != 1:
            return general
        saved = []
        for register, formula in changes:
            if register != sp:
                if formula is None or formula != Formula(top.register, (formula.offsets[0], 0)):
                    return general
                words, rest = divmod(formula.offsets[0] - top.offsets[0], WORD)
                if rest or words >= 0:
                    return general
                saved.append((register, words))
        return general._replace(base=top.register, distance=top.offsets[0], saved=tuple(saved))


class Derived(NamedTuple):
    """A rule that no unwind data gave."""

    rule: Rule
    evidence: Evidence


class UnwindEntry(NamedTuple):
    location: CodeLocation
    rule: Rule | None
    obstacle: Reason = Reason.NO_UNWIND_DATA  # why there is no rule
