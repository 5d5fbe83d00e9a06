"""Unwind a copy of a C stack by the rules that gdb gave for each address.

Where there is no rule the stack is cut, with the reason. No caller is ever guessed.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Protocol

from gdbprof.arch import Architecture
from gdbprof.model.frames import NativeFrame, NativeStack, Proof, PythonStack, Reason, Role
from gdbprof.model.memory import WORD
from gdbprof.model.rules import Formula, Rule, UnwindEntry
from gdbprof.model.snapshots import Block, NativeCopy

_MAX_SIGNAL_FRAMES = 256
_PUSHED_ARGUMENTS = 80  # bytes that a call may have put on the stack
_LARGEST_FRAME = 256 << 10  # bytes searched for a return address
# The loader's entry point has no unwind data, and no room for a caller.
_STACK_BOTTOM = 4 * WORD
_GREENLET_ROLES = (Role.GREENLET, Role.GREENLET_START, Role.GREENLET_SWITCH)
Registers = list[int | None]


class NativeCode(Protocol):
    """A process's native code."""

    arch: Architecture

    def entry(self, address: int) -> UnwindEntry | None:
        """None if no code is mapped there."""

    def frame_size(self, address: int) -> int | None:
        """How far below the frame pointer the function's prologue leaves the stack pointer."""

    def follows_call(self, address: int) -> bool: ...

    def returns_from(self, caller: int, address: int) -> bool:
        """Does `caller` follow a direct call of the function that `address` is in?"""


class _Stack:
    """The copied blocks, as words."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks = []
        for start, content in blocks:
            skipped = -start % WORD
            whole = memoryview(content)[skipped:]
            self._blocks.append((start + skipped, whole[: len(whole) & -WORD].cast("Q")))
        self.end = blocks[-1].start + len(blocks[-1].content)

    def block(self, address: int) -> tuple[int, Sequence[int]]:
        for start, words in reversed(self._blocks):
            if 0 <= address - start < len(words) * WORD:
                return start, words
        return 0, ()

    def word(self, address: int) -> int | None:
        start, words = self.block(address)
        return words[(address - start) // WORD] if words and not address % WORD else None

    def evaluate(self, formula: Formula | None, registers: Registers) -> int | None:
        if formula is None or (value := registers[formula.register]) is None:
            return None
        value += formula.offsets[0]
        for offset in formula.offsets[1:]:
            if (loaded := self.word(value)) is None:
                return None
            value = loaded + offset
        return value


class _Walk:
    def __init__(self, copy: NativeCopy, code: NativeCode, python: PythonStack) -> None:
        self._code = code
        self._arch = code.arch
        self._stack = _Stack(copy.stacks)
        self._truncated = copy.truncated
        self._python = python
        self._registers: Registers = list(copy.registers)
        self.frames: list[NativeFrame] = []  # leaf first
        self.in_greenlet = False
        self.recovered_at: int | None = None  # the frame whose frame pointer was worked out

    def run(self) -> Reason | None:
        """Fill `frames`, and return why the walk ended short of the root, if it did."""
        registers, frames, stack, find = self._registers, self.frames, self._stack, self._code.entry
        wanted = {run.anchor for run in self._python.runs if self._python.proof is Proof.HELD}
        sp_at, pc_at, loop, other = self._arch.sp, self._arch.pc, Role.LOOP, Role.OTHER
        start, words = stack.block(registers[sp_at] or 0)
        interrupted, signals = True, 0
        while True:
            sp, pc = registers[sp_at], registers[pc_at]
            if sp is None or pc is None:
                return self._lost()
            # A return address can lie past the end of its function; step back into the call.
            address = pc if interrupted else pc - 1
            entry = find(address)
            if entry is None:
                return Reason.BROKEN_NATIVE_STACK if pc or interrupted else None
            location, rule, obstacle = entry
            role = location.role
            frames.append(NativeFrame(location, sp, sp))
            if role is not other and role in _GREENLET_ROLES:
                if self._starts_greenlet(role, sp):
                    self.in_greenlet = True
                    return None
                if role is Role.GREENLET_SWITCH or (role is Role.GREENLET and not self._loops()):
                    return Reason.GREENLET_SWITCH
            if rule is None:
                return None if 0 < stack.end - sp <= _STACK_BOTTOM else obstacle
            if rule.is_outermost:
                return None
            held = None
            if wanted and role is loop:
                live = registers if interrupted else [registers[n] for n in self._arch.callee_saved]
                held = wanted.intersection(live)

            base = registers[rule.base] if rule.base >= 0 else None
            top = (base + rule.distance - start) if base is not None else -1
            if sp - start < top <= len(words) << 3 and not top & 7:
                cfa, index = top + start, top >> 3
                for register, distance in rule.saved:
                    registers[register] = words[index + distance] if index >= -distance else None
                registers[sp_at] = cfa
            else:
                if reason := self._step_slowly(rule, address, sp):
                    return reason
                cfa = registers[sp_at] or 0
                start, words = stack.block(cfa)
                signals += rule.is_signal
                if signals > _MAX_SIGNAL_FRAMES:
                    return Reason.BROKEN_NATIVE_STACK
            interrupted = rule.is_signal
            if held is not None:
                held.update(wanted.intersection(words[sp - start >> 3 : cfa - start >> 3]))
                frames[-1] = NativeFrame(location, sp, cfa, tuple(sorted(held)))
            elif not interrupted:  # what lies between two stacks belongs to no frame
                frames[-1] = NativeFrame(location, sp, cfa)

    def _lost(self) -> Reason:
        return Reason.TOO_DEEP if self._truncated else Reason.BROKEN_NATIVE_STACK

    def _step_slowly(self, rule: Rule, address: int, sp: int) -> Reason | None:
        registers, stack = self._registers, self._stack
        formulas = {self._arch.sp: Formula(self._arch.sp, (0,)), **dict(rule.changes)}
        needed = {
            formula.register
            for formula in (formulas[self._arch.sp], formulas[self._arch.pc])
            if formula
        }
        if self._arch.fp in needed and registers[self._arch.fp] is None:
            registers[self._arch.fp] = self._recover_frame_pointer(rule, address, sp)
        if any(registers[register] is None for register in needed):
            return Reason.UNKNOWN_REGISTER
        values = {n: stack.evaluate(formula, registers) for n, formula in formulas.items()}
        cfa = values[self._arch.sp]
        if cfa is None or values[self._arch.pc] is None:
            return self._lost()
        # Only a function that has popped its return address, as vfork does, owns no stack.
        if not rule.is_signal and (cfa < sp or (cfa == sp and len(self.frames) > 1)):
            return Reason.BROKEN_NATIVE_STACK
        for register, value in values.items():
            registers[register] = value
        return None

    def _recover_frame_pointer(self, rule: Rule, address: int, sp: int) -> int | None:
        """A sleeping thread does not show it, so find the return address that it lies below.

        The prologue says where that is. After alloca, or in assembly, only an address behind a
        call of this very function will do. Either counts only if the walk then reaches the root.
        """
        if rule.base != self._arch.fp:
            return None
        code, word, slot = self._code, self._stack.word, rule.distance - WORD
        size = code.frame_size(address)
        usual = () if size is None else range(sp + size, sp + size + _PUSHED_ARGUMENTS, WORD)
        candidates = itertools.chain(
            (at for at in usual if at % 16 == 0 and code.follows_call(word(at + slot) or 0)),
            (
                at
                for at in range(sp, min(sp + _LARGEST_FRAME, self._stack.end), WORD)
                if code.returns_from(word(at + slot) or 0, address)
            ),
        )
        if (pointer := next(candidates, None)) is not None:
            self.recovered_at = len(self.frames) - 1
        return pointer

    def _loops(self) -> int:
        return sum(frame.location.role is Role.LOOP for frame in self.frames)

    def _starts_greenlet(self, role: Role, sp: int) -> bool:
        """Is every run of the loop below this frame? Above a greenlet's start are stale bytes."""
        runs = [run for run in self._python.runs if not run.idle]
        if role is Role.GREENLET_SWITCH or (role is Role.GREENLET and not runs):
            return False
        if self._python.proof is Proof.EXTENT:
            return all(self.frames[0].sp <= run.anchor < sp for run in runs)
        return self._loops() >= len(runs)


def unwind(copy: NativeCopy, code: NativeCode, python: PythonStack) -> NativeStack:
    """`python` says which frame objects to look for, and where a greenlet can begin."""
    walk = _Walk(copy, code, python)
    cut, frames = walk.run(), walk.frames
    if cut and walk.recovered_at is not None:
        location, sp, _, _ = frames[walk.recovered_at]
        frames[walk.recovered_at :] = [NativeFrame(location, sp, sp)]
        cut = Reason.UNKNOWN_REGISTER
    return NativeStack(tuple(reversed(frames)), cut, walk.in_greenlet)
