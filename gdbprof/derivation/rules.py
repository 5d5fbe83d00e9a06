"""The unwind rule at an address, from the paths that lead to it and those that lead on from it.

Such a rule is only a claim: gdbprof.stacks.unwind accepts it if the stack bears it out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from gdbprof.arch import Architecture
from gdbprof.derivation.blocks import Block, Blocks
from gdbprof.derivation.tracking import State, distance, load, plus, track
from gdbprof.model.frames import Evidence
from gdbprof.model.instructions import Flow
from gdbprof.model.rules import Derived, Formula, Rule

_AROUND_STUB = 128  # bytes


class Function(NamedTuple):
    code: range
    is_certain: bool = True  # otherwise its start is a guess, and its end is only a bound


class Deriver:
    """In each method, `pc` is about to be executed if `interrupted`, or else is returned to."""

    def __init__(self, blocks: Blocks, entries: Callable[[int], Sequence[Function]]) -> None:
        """`entries` gives the functions that an address may be in."""
        self.blocks = blocks
        self._arch = blocks.arch
        self._entries = entries
        self._states_in = lru_cache(maxsize=16)(self._track_function)
        self.derive = lru_cache(maxsize=20_000)(self._derive)
        self.frame_size = lru_cache(maxsize=20_000)(self._frame_size)

    def _derive(self, pc: int, interrupted: bool) -> Derived | None:
        for before in _AROUND_STUB, 16, 0:  # the code may begin there
            if len(code := self.blocks.read(pc - before, before + _AROUND_STUB)) > before:
                if stub := self._arch.stub_rule(code, before):
                    return Derived(stub, Evidence.KNOWN_STUB)
                break
        state, is_certain = self._state_at(pc, interrupted)
        rules = _rules_in(state, self._arch) if state else []
        onward = None if rules and is_certain else self.to_return(pc, interrupted)
        if not rules:
            return Derived(onward, Evidence.TO_RETURN) if onward else None
        if onward and any(_contradict(rule, onward, self._arch) for rule in rules):
            return None
        return Derived(rules[0], Evidence.FROM_ENTRY)

    def _frame_size(self, pc: int, interrupted: bool) -> int | None:
        """How far the caller's stack pointer is above this frame's, if that is always the same."""
        state, sp = self._state_at(pc, interrupted)[0], self._arch.sp
        if state:
            above = distance(Formula(sp, (self._arch.pushed,)), state.sp)
            return above if above and above > 0 else None
        onward = self.to_return(pc, interrupted)
        return onward.distance if onward and onward.base == sp else None

    def has_left_its_stack(self, pc: int, interrupted: bool) -> bool:
        """True if the function has loaded its stack pointer from elsewhere."""
        state = self._state_at(pc, interrupted)[0]
        sp = state.sp if state else None
        return sp is not None and distance(sp, Formula(self._arch.sp, (0,))) is None

    def to_return(self, pc: int, interrupted: bool) -> Rule | None:
        """Derive a rule from the paths to a return, trying those without calls first."""
        if not (interrupted or self.blocks.is_returned_to(pc)):
            return None
        return self._follow(pc, interrupted, False) or self._follow(pc, interrupted, True)

    def _follow(self, pc: int, interrupted: bool, passes_calls: bool) -> Rule | None:
        arch, start = self._arch, State(self._arch)
        if not interrupted:
            start.call()
        ends: dict[int, State] = {}

        def leave(block: Block, state: State) -> Iterable[int]:
            if block.flow in (Flow.RETURN, Flow.TAIL_CALL):
                if state.is_aligned(plus(state.sp, arch.pushed)):
                    ends[block.start] = state
                else:
                    ends.pop(block.start, None)
            is_astray = block.flow is Flow.CALL and not (
                passes_calls and state.is_aligned(state.sp)
            )
            return () if is_astray else self.blocks.successors(block)

        if track(self.blocks, pc, start, leave) is None or not ends:
            return None
        known = [each for each in ends.values() if each.sp and each.sp.register >= 0]
        if not known or len({each.sp for each in known}) > 1:
            return None
        end, *others = known
        for other in others:
            end.join(other)
        return _rule_at_return(end, arch)

    def _state_at(self, pc: int, interrupted: bool) -> tuple[State | None, bool]:
        """The state relative to the entry, and whether all paths were seen and are real."""
        joined, is_certain, address = None, True, pc - (not interrupted)
        for function in self._entries(address):
            states = self._states_in(function)
            is_certain &= function.is_certain
            for start, first in states.items():
                block = self.blocks.at(start)
                is_certain &= block.flow is not Flow.CALL and not block.is_open
                if start <= address < block.end and (
                    state := self._replay(start, first.copy(), pc, interrupted)
                ):
                    joined = joined or state
                    joined.join(state)
        return joined, is_certain

    def _replay(self, start: int, state: State, pc: int, interrupted: bool) -> State | None:
        for address, end, instruction in self.blocks.instructions(start):
            if interrupted and address == pc:
                return state
            state.apply(instruction.effects, address)
            if not interrupted and end == pc and instruction.flow is Flow.CALL:
                state.call()
                return state
        return None

    def _track_function(self, function: Function) -> dict[int, State]:
        at_entry, alignment = Formula(self._arch.sp, (0,)), self._arch.call_alignment
        breaks_abi = False

        def leave(block: Block, state: State) -> Iterable[int]:
            """A jump elsewhere with the frame still built is to the function's cold part."""
            nonlocal breaks_abi
            if (depth := distance(at_entry, state.sp)) is not None:
                breaks_abi |= depth < 0
                breaks_abi |= (
                    block.flow is Flow.CALL and (depth + self._arch.pushed) % alignment > 0
                )
            breaks_abi |= block.flow is Flow.RETURN and depth != 0
            if breaks_abi and not function.is_certain:
                return ()
            return [
                to
                for to in self.blocks.successors(block)
                if to in function.code or state.sp != at_entry
            ]

        states = track(self.blocks, function.code.start, State(self._arch), leave) or {}
        return states if function.is_certain or not breaks_abi else {}


def _rule_at_return(end: State, arch: Architecture) -> Rule | None:
    top = plus(end.sp, arch.pushed)
    if arch.link is not None:
        pc = end.registers[arch.link]
    else:
        pc = None if end.sp in end.written else end.word(end.sp)
    if top is None or pc is None or pc.register < 0:
        return None
    if len(top.offsets) > 1 and top.register not in (arch.sp, *arch.callee_saved):
        return None  # it loads a stack through an argument: a switch, and not a return
    changes: list[tuple[int, Formula | None]] = [(arch.sp, top), (arch.pc, pc)]
    for number in arch.callee_saved:
        value, own = end.registers[number], Formula(number, (0,))
        # It may be loaded through one base from where it is yet to be saved through another.
        is_unsaved = len(value.offsets) > 1 and own in end.words.values() if value else False
        if value != own:
            changes.append(
                (number, value if value and value.register >= 0 and not is_unsaved else None)
            )
    return Rule.of(changes, arch.sp)


def _rules_in(state: State, arch: Architecture) -> list[Rule]:
    """One rule for each way to find the stack pointer at the entry, the most robust first."""
    at_entry = Formula(arch.sp, (0,))
    if arch.pushed and at_entry in state.written:  # the return address has been overwritten
        return []
    order = [*dict.fromkeys([arch.fp, *arch.callee_saved, arch.sp, *range(len(arch.registers))])]
    is_fixed = distance(state.sp, at_entry) is not None
    # A register that merely points into the frame may be changed on a path that was not seen.
    bases = [n for n in order if n in (arch.fp, arch.sp) or not is_fixed]
    tops = [top for number in bases if (top := _by_register(state, number, at_entry))]
    for address, value in state.words.items():
        if (above := distance(at_entry, value)) is not None and not tops:
            places = (_by_register(state, number, address) for number in order)
            if place := next(filter(None, places), None):
                tops.append(Formula(place.register, (*place.offsets, above)))
    return [rule for top in tops if (rule := _rule_from(state, top, order, arch))]


def _by_register(state: State, number: int, value: Formula) -> Formula | None:
    above = distance(value, state.registers[number])
    return None if above is None else Formula(number, (above,))


def _rule_from(state: State, top: Formula, order: list[int], arch: Architecture) -> Rule | None:
    """`top` is the stack pointer at the function's entry."""

    def saved_at(address: Formula) -> Formula | None:
        if (distance(address, state.sp) or 0) < 0:  # it has been popped, or is in the red zone
            return None
        return place_of(address)

    def place_of(address: Formula) -> Formula | None:
        if (above := distance(address, Formula(arch.sp, (0,)))) is not None:
            return load(plus(top, above))
        return load(next(filter(None, (_by_register(state, n, address) for n in order)), None))

    def way_to(number: int) -> Formula | None:
        own = Formula(number, (0,))
        slots = [address for address, value in state.words.items() if value == own]
        copies = [Formula(n, (0,)) for n in [number, *order] if state.registers[n] == own]
        return next(filter(None, [*map(saved_at, slots), *copies, *map(place_of, slots)]), None)

    if (pc := load(top) if arch.link is None else way_to(arch.link)) is None:
        return None
    changes = [(arch.sp, plus(top, arch.pushed)), (arch.pc, pc)]
    changes += [(n, way) for n in arch.callee_saved if (way := way_to(n)) != Formula(n, (0,))]
    return Rule.of(changes, arch.sp)


def _contradict(one: Rule, other: Rule, arch: Architecture) -> bool:
    return bool(distance(dict(one.changes)[arch.sp], dict(other.changes)[arch.sp]))
