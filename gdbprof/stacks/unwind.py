"""Unwind a copy of a C stack by the rules that gdb gave for each address.

Where code has no unwind data, a rule is derived from its instructions. That counts only if the
return address follows a call that can lead there, and the walk goes on to the root with each
Python anchor in place. Otherwise the stack is cut there, with the reason. No caller is guessed.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Protocol

from gdbprof.arch import Architecture
from gdbprof.model.frames import (
    SIGNAL_HANDLER,
    CodeLocation,
    Evidence,
    Frame,
    Kind,
    NativeFrame,
    NativeStack,
    Proof,
    PythonStack,
    Reason,
    Role,
)
from gdbprof.model.memory import WORD
from gdbprof.model.rules import Derived, Formula, Rule, UnwindEntry
from gdbprof.model.snapshots import Block, NativeCopy
from gdbprof.stacks.pairing import anchors_fit

_MAX_SIGNAL_FRAMES = 256
_MAX_CANDIDATES = 32  # return addresses that are tried for one frame
# The loader's entry point has no unwind data, and no room for a caller.
_STACK_BOTTOM = 4 * WORD
_GREENLET_ROLES = (Role.GREENLET, Role.GREENLET_START, Role.GREENLET_SWITCH)
_INFERRED = (Evidence.FROM_ENTRY, Evidence.TO_RETURN, Evidence.KNOWN_STUB)
Registers = list[int | None]


class NativeCode(Protocol):
    """A process's native code. A `pc` is about to run if `interrupted`, or else is returned to."""

    arch: Architecture
    address_mask: int  # what is left of a return address without its signature

    def entry(self, address: int) -> UnwindEntry | None:
        """What is known of an address. None if no code is mapped there."""

    def derive(self, pc: int, interrupted: bool, registers: Registers) -> Derived | None:
        """Derive a rule from instructions, for an address whose entry has none."""

    def frame_size(self, pc: int, interrupted: bool) -> int | None:
        """How far above the stack pointer the frame ends, if that is fixed."""

    def all_callers(self, address: int) -> Collection[int] | None:
        """Every return address that the function there can have, if that can be known."""

    def may_call(self, caller: int, address: int) -> bool:
        """True if the return address `caller` follows a call that can lead to the address."""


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
    def __init__(
        self,
        copy: NativeCopy,
        code: NativeCode,
        python: PythonStack,
        tried: int | None = None,
        states: list[tuple[Registers, bool]] | None = None,
    ) -> None:
        """`tried` is a trial value for a register that is needed and not known."""
        self._code = code
        self._arch = code.arch
        self._stack = _Stack(copy.stacks)
        self._truncated = copy.truncated
        self._has_crashed = copy.has_crashed
        self._python = python
        self._registers: Registers = list(copy.registers)
        self._tried = tried
        self._states = states
        self._checks_every_call = False
        self.frames: list[NativeFrame] = []  # leaf first
        self.in_greenlet = False
        self.doubt: tuple[int, Reason] | None = None  # the first frame that awaits proof
        self.candidates: list[int] = []  # possible values of the register that the walk lacked
        self.cut = self._run()

    @property
    def result(self) -> NativeStack:
        return NativeStack(tuple(reversed(self.frames)), self.cut, self.in_greenlet)

    def _run(self) -> Reason | None:
        """Fill `frames`, and return why the walk ended short of the root, if it did."""
        registers, frames, stack, find = self._registers, self.frames, self._stack, self._code.entry
        wanted = {group.anchor for group in self._python.runs if self._python.proof is Proof.HELD}
        sp_at, pc_at, loop, other = self._arch.sp, self._arch.pc, Role.LOOP, Role.OTHER
        start, words = stack.block(registers[sp_at] or 0)
        link, mask = self._arch.link, self._code.address_mask
        interrupted, signals, usual = True, 0, Evidence.UNWIND_DATA
        while True:
            sp, pc = registers[sp_at], registers[pc_at]
            if sp is None or pc is None:
                return self._lost()
            # A return address can lie past the end of its function; step back into the call.
            address = pc if interrupted else pc - 1
            entry = find(address)
            if entry is None and interrupted and self._has_crashed:
                entry = self._outside_code(pc, sp)
            if entry is None:
                return Reason.BROKEN_NATIVE_STACK if pc or interrupted or self.doubt else None
            location, rule, obstacle = entry
            role = location.role
            frames.append(NativeFrame(location, sp, sp))
            if self._states is not None:
                self._states.append((list(registers), interrupted))
            if role is not other and role in _GREENLET_ROLES:
                if self._starts_greenlet(role, sp):
                    self.in_greenlet = True
                    return None
                if role is Role.GREENLET_SWITCH or (role is Role.GREENLET and not self._loops()):
                    return Reason.GREENLET_SWITCH
            if rule is None:
                if 0 < stack.end - sp <= _STACK_BOTTOM:
                    return None
                if (rule := self._derive(pc, interrupted, obstacle)) is None:
                    return obstacle
            elif location.evidence is not usual:
                self._await_proof(location.evidence, obstacle)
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
                if reason := self._step_slowly(rule, pc, interrupted, sp):
                    return reason
                cfa = registers[sp_at] or 0
                start, words = stack.block(cfa)
                signals += rule.is_signal
                if signals > _MAX_SIGNAL_FRAMES:
                    return Reason.BROKEN_NATIVE_STACK
            interrupted = rule.is_signal
            if link is not None and not interrupted:  # the call has overwritten it
                registers[link], caller = None, registers[pc_at]
                registers[pc_at] = caller and caller & mask
                if caller == 0 and 0 < stack.end - cfa <= _STACK_BOTTOM:  # `_start` has jumped here
                    frames[-1] = frames[-1]._replace(cfa=cfa)
                    return None
            if self.doubt and not interrupted:
                needs_call = self._checks_every_call or frames[-1].location.evidence in _INFERRED
                if needs_call and not self._is_called(address):
                    return Reason.BROKEN_NATIVE_STACK
            if held is not None:
                held.update(wanted.intersection(words[sp - start >> 3 : cfa - start >> 3]))
                frames[-1] = NativeFrame(frames[-1].location, sp, cfa, tuple(sorted(held)))
            elif not interrupted:  # what lies between two stacks belongs to no frame
                frames[-1] = NativeFrame(frames[-1].location, sp, cfa)

    def _outside_code(self, pc: int, sp: int) -> UnwindEntry:
        """A call through a bad pointer faults before anything runs, as at a function's entry.

        A return to a bad address does not, and its stack pointer tells the two apart on x86-64.
        """
        arch, frame = self._arch, Frame(Kind.NATIVE, f"<no code at {pc:#x}>")
        location = CodeLocation("", 0, (frame,), evidence=Evidence.FROM_ENTRY)
        rule = None if (sp + arch.pushed) % arch.call_alignment else arch.entry_rule
        return UnwindEntry(location, rule, Reason.BROKEN_NATIVE_STACK)

    def _lost(self) -> Reason:
        return Reason.TOO_DEEP if self._truncated else Reason.BROKEN_NATIVE_STACK

    def _derive(self, pc: int, interrupted: bool, obstacle: Reason) -> Rule | None:
        if obstacle not in (Reason.NO_UNWIND_DATA, Reason.UNKNOWN_CODE, Reason.UNWINDER_FAILED):
            return None
        if (derived := self._code.derive(pc, interrupted, self._registers)) is None:
            return None
        rule, evidence = derived
        self._await_proof(evidence, obstacle)
        if rule.is_signal:  # the address before it may be of another function
            location = self.frames[-1].location
            named = Frame(Kind.NATIVE, SIGNAL_HANDLER, library=location.library)
            self.frames[-1] = self.frames[-1]._replace(
                location=location._replace(frames=(named,), pieces=())
            )
        telling = rule.is_outermost_if_zero
        return (
            Rule(is_outermost=True)
            if telling is not None and self._registers[telling] == 0
            else rule
        )

    def _await_proof(self, evidence: Evidence, otherwise: Reason) -> None:
        frame = self.frames[-1]
        self.frames[-1] = frame._replace(location=frame.location._replace(evidence=evidence))
        self.doubt = self.doubt or (len(self.frames) - 1, otherwise)

    def _is_called(self, address: int) -> bool:
        """True if the caller just reached can have called the address, or is a signal frame."""
        code, caller = self._code, self._registers[self._arch.pc] or 0
        if code.may_call(caller, address):
            return True
        if (entry := code.entry(caller - 1)) is None:
            return False
        derived = None if entry.rule else code.derive(caller, False, self._registers)
        rule = derived.rule if derived else entry.rule
        return rule is not None and rule.is_signal

    def _step_slowly(self, rule: Rule, pc: int, interrupted: bool, sp: int) -> Reason | None:
        registers, stack = self._registers, self._stack
        formulas = {self._arch.sp: Formula(self._arch.sp, (0,)), **dict(rule.changes)}
        needed = {
            formula.register
            for formula in (formulas[self._arch.sp], formulas[self._arch.pc])
            if formula
        }
        if self._arch.fp in needed and registers[self._arch.fp] is None:
            registers[self._arch.fp] = self._recover_frame_pointer(rule, pc, interrupted, sp)
        if (link := self._arch.link) in needed and registers[link] is None and interrupted:
            registers[link] = self._recover_link(pc)
        if any(registers[register] is None for register in needed):
            return Reason.UNKNOWN_REGISTER
        values = {n: stack.evaluate(formula, registers) for n, formula in formulas.items()}
        cfa = values[self._arch.sp]
        if cfa is None or values[self._arch.pc] is None:
            return self._lost()
        # A function that has made a call owns some stack, or as in libffi a frame in its caller's.
        fp = self._arch.fp
        is_inside = link is not None and (values.get(fp) or 0) > (registers[fp] or 1 << 64)
        if not rule.is_signal and (cfa < sp or (cfa == sp and not (interrupted or is_inside))):
            return Reason.BROKEN_NATIVE_STACK
        for register, value in values.items():
            registers[register] = value
        return None

    def _recover_frame_pointer(self, rule: Rule, pc: int, interrupted: bool, sp: int) -> int | None:
        """Infer the frame pointer, which /proc omits. In a fixed-size frame it follows from `sp`.

        After alloca it lies below the return address, but earlier calls may have left theirs too.
        """
        if rule.base != self._arch.fp:
            return None
        if (size := self._code.frame_size(pc, interrupted)) is not None:
            self._await_proof(Evidence.FROM_ENTRY, Reason.UNKNOWN_REGISTER)
            return sp + size - rule.distance
        if self._tried is not None:
            return self._take_tried()
        callers = self._code.all_callers(pc - (not interrupted)) or ()
        start, words = self._stack.block(sp)
        first, slot = (sp - start) // WORD, dict(rule.saved).get(self._arch.pc, 0)
        self.candidates = [
            start + (index - slot) * WORD - rule.distance
            for index, word in enumerate(words[first:] if callers else (), first)
            if word & self._code.address_mask in callers
        ]
        return None

    def _recover_link(self, pc: int) -> int | None:
        """Infer the link register, which /proc omits, from the function's possible callers."""
        if self._tried is not None:
            return self._take_tried()
        self.candidates = sorted(self._code.all_callers(pc) or ())
        return None

    def _take_tried(self) -> int | None:
        self._await_proof(Evidence.ONLY_CALLER, Reason.UNKNOWN_REGISTER)
        value, self._tried, self._checks_every_call = self._tried, None, True
        return value

    def _loops(self) -> int:
        return sum(frame.location.role is Role.LOOP for frame in self.frames)

    def _starts_greenlet(self, role: Role, sp: int) -> bool:
        """True if every call of the loop is below this frame.

        Above a greenlet's start lie stale bytes.
        """
        groups = [group for group in self._python.runs if not group.idle]
        if role is Role.GREENLET_SWITCH or (role is Role.GREENLET and not groups):
            return False
        if self._python.proof is Proof.EXTENT:
            return all(self.frames[0].sp <= group.anchor < sp for group in groups)
        return self._loops() >= len(groups)


def unwind(copy: NativeCopy, code: NativeCode, python: PythonStack) -> NativeStack:
    """Unwind a stack. `python` says which frame objects to look for, and where greenlets begin."""
    walk = _Walk(copy, code, python)
    if 0 < len(walk.candidates) <= _MAX_CANDIDATES:
        trials = (_Walk(copy, code, python, pointer) for pointer in walk.candidates)
        possible = [trial for trial in trials if not _is_refuted(trial, python)]
        walk = possible[0] if len(possible) == 1 else walk
    if walk.doubt and (walk.cut or not anchors_fit(walk.result, python)):
        index, walk.cut = walk.doubt
        location, sp, _, _ = walk.frames[index]
        walk.frames[index:] = [
            NativeFrame(location._replace(evidence=Evidence.UNWIND_DATA), sp, sp)
        ]
        walk.in_greenlet = False
    return walk.result


def frame_states(
    copy: NativeCopy, code: NativeCode, python: PythonStack
) -> list[tuple[Registers, bool]]:
    """Leaf first: each frame's registers, and whether it was interrupted. See `known_registers`."""
    states: list[tuple[Registers, bool]] = []
    _Walk(copy, code, python, states=states)
    return states


def known_registers(registers: Registers, interrupted: bool, arch: Architecture) -> Registers:
    """The registers that are valid in a frame: after a call, only the callee-saved ones."""
    kept = {*arch.callee_saved, arch.sp, arch.pc}
    return [value if interrupted or n in kept else None for n, value in enumerate(registers)]


def _is_refuted(walk: _Walk, python: PythonStack) -> bool:
    """True if a trial walk is disproved. One that is cut for another reason may still be true."""
    if walk.cut:
        return walk.cut is Reason.BROKEN_NATIVE_STACK
    return not anchors_fit(walk.result, python)
