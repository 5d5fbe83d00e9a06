"""How to get from a frame's registers to its caller's, at one address in the code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gdbprof.arch import x86_64 as cpu
from gdbprof.model.frames import CodeLocation, Reason


class Formula(NamedTuple):
    """A register plus the first offset; for each further one, the word at that address plus it."""

    register: int
    offsets: tuple[int, ...]


class Rule(NamedTuple):
    # For each register that the caller does not simply share, how to compute it, or None.
    changes: tuple[tuple[int, Formula | None], ...] = ()
    is_signal: bool = False  # the "caller" was interrupted, and all its registers are restored
    is_outermost: bool = False
    # Nearly every rule is: the caller's sp is a register plus a distance, and each changed
    # register was saved some words from there. Then `base` is that register, else -1.
    base: int = -1
    distance: int = 0
    saved: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, changes: Sequence[tuple[int, Formula | None]], is_signal: bool = False) -> Rule:
        general = cls(tuple(changes), is_signal)
        sp = dict(changes).get(cpu.SP)
        if is_signal or sp is None or len(sp.offsets) != 1:
            return general
        saved = []
        for register, formula in changes:
            if register != cpu.SP:
                if formula is None or formula != Formula(sp.register, (formula.offsets[0], 0)):
                    return general
                words, rest = divmod(formula.offsets[0] - sp.offsets[0], cpu.WORD)
                if rest or words >= 0:
                    return general
                saved.append((register, words))
        return general._replace(base=sp.register, distance=sp.offsets[0], saved=tuple(saved))


# At a function's first instruction, only the return address has been pushed.
AT_ENTRY = Rule.of([(cpu.SP, Formula(cpu.SP, (cpu.WORD,))), (cpu.PC, Formula(cpu.SP, (0, 0)))])


def after_pushes(words: int, saves_frame_pointer: bool = False) -> Rule:
    """For code that has only pushed so many words, of which the frame pointer may be the first."""
    size = words * cpu.WORD
    changes = [(cpu.SP, Formula(cpu.SP, (size + cpu.WORD,))), (cpu.PC, Formula(cpu.SP, (size, 0)))]
    if saves_frame_pointer:
        changes.append((cpu.FP, Formula(cpu.SP, (size - cpu.WORD, 0))))
    return Rule.of(changes)


class UnwindEntry(NamedTuple):
    location: CodeLocation
    rule: Rule | None
    obstacle: Reason = Reason.NO_UNWIND_DATA  # why there is no rule
