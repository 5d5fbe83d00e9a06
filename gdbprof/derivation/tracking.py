"""Follow registers and saved words along all the paths through some code.

Each value is a `Formula` over the registers as they were at the start, or None where it is unknown
or differs between paths. A callee is trusted to keep the ABI, and a store through one base not to
hit what was saved through another.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable

from gdbprof.arch import Architecture
from gdbprof.derivation.blocks import MAX_BLOCKS, Block, Blocks
from gdbprof.model.instructions import Assign, Effect, Flow, Load
from gdbprof.model.memory import WORD
from gdbprof.model.rules import Formula

_MAX_LOADS = 2  # in one formula
_MAX_VISITS = 8 * MAX_BLOCKS


def plus(value: Formula | None, amount: int) -> Formula | None:
    if value is None or not amount:
        return value
    return Formula(value.register, (*value.offsets[:-1], value.offsets[-1] + amount))


def load(address: Formula | None) -> Formula | None:
    return address and Formula(address.register, (*address.offsets, 0))


def distance(high: Formula | None, low: Formula | None) -> int | None:
    if high and low and (high.register, high.offsets[:-1]) == (low.register, low.offsets[:-1]):
        return high.offsets[-1] - low.offsets[-1]
    return None


class State:
    __slots__ = ("arch", "at_call", "registers", "words", "written")

    def __init__(self, arch: Architecture) -> None:
        self.arch = arch
        self.registers: list[Formula | None] = [
            Formula(number, (0,)) for number in range(len(arch.registers))
        ]
        self.written: set[Formula] = set()  # the addresses of words that may have changed
        self.words: dict[Formula, Formula] = {}  # of those, the ones whose value is known
        self.at_call: Formula | None = None  # the stack pointer at the last call

    @property
    def sp(self) -> Formula | None:
        return self.registers[self.arch.sp]

    def copy(self) -> State:
        other = State.__new__(State)
        other.arch, other.at_call = self.arch, self.at_call
        other.registers, other.words = self.registers.copy(), self.words.copy()
        other.written = self.written.copy()
        return other

    def word(self, address: Formula | None) -> Formula | None:
        if address is None or address in self.written:
            return address and self.words.get(address)
        if address.register < 0 or len(address.offsets) > _MAX_LOADS:
            return None
        return load(address)

    def apply(self, effects: Iterable[Effect], place: int) -> None:
        """A stack pointer that becomes unknown gets a negative base, made from `place`."""
        registers, sp = self.registers, self.arch.sp
        for number, effect in enumerate(effects):
            if isinstance(effect, Assign):
                source = None if effect.source is None else registers[effect.source]
                registers[effect.register] = plus(source, effect.offset)
            elif isinstance(effect, Load):
                registers[effect.register] = self.word(plus(registers[effect.base], effect.offset))
            else:
                if address := plus(registers[effect.base], effect.offset):
                    value = None if effect.source is None else registers[effect.source]
                    self._store(address, effect.size, value)
                continue
            if effect.register == sp and registers[sp] is None:
                registers[sp] = Formula(~(place << 20 | number), (0,))

    def _store(self, address: Formula, size: int, value: Formula | None) -> None:
        odd = address.offsets[-1] % WORD
        for step in range(-odd, size, WORD):
            self.written.add(word := plus(address, step) or address)
            self.words.pop(word, None)
        if value == load(address) and not odd:
            self.written.remove(address)  # it holds again what it did at the start
        elif value and not odd:
            self.words[address] = value

    def call(self) -> None:
        arch, sp = self.arch, self.sp
        for number in range(len(self.registers)):
            if number != arch.sp and number not in arch.callee_saved:
                self.registers[number] = None
        for address in [each for each in self.words if (distance(each, sp) or 0) < 0]:
            del self.words[address]
        self.at_call = sp

    def is_aligned(self, sp: Formula | None) -> bool:
        """True if `sp` is aligned as at the last call.

        If not, that call may never have returned.
        """
        return not (distance(sp, self.at_call) or 0) % self.arch.call_alignment

    def join(self, other: State) -> bool:
        """Keep only what both agree on. Returns whether that has lost anything."""
        has_changed = not self.written >= other.written
        self.written |= other.written
        if self.registers != other.registers:
            pairs = zip(self.registers, other.registers, strict=True)
            agreed = [own if own == theirs else None for own, theirs in pairs]
            self.registers, has_changed = agreed, has_changed or agreed != self.registers
        if not self.words.items() <= other.words.items():
            self.words, has_changed = dict(self.words.items() & other.words.items()), True
        if self.at_call and self.at_call != other.at_call:
            self.at_call, has_changed = None, True
        return has_changed


Leave = Callable[[Block, State], Iterable[int]]


def track(blocks: Blocks, start: int, state: State, leave: Leave) -> dict[int, State] | None:
    """The state at the start of each block that is reached. None if there are too many.

    `leave` gets a block with the state before its last instruction, and says where to go on.
    """
    states, waiting, queued = {start: state}, [start], {start}
    for _ in range(_MAX_VISITS):
        if not waiting:
            return states
        queued.remove(address := heapq.heappop(waiting))
        block, state = blocks.at(address), states[address].copy()
        state.apply(block.effects, address)
        successors = list(leave(block, state))
        if block.flow is Flow.CALL:
            state.call()
        for successor in successors:
            if successor not in states:
                states[successor] = state.copy()
            elif not states[successor].join(state) or successor in queued:
                continue
            queued.add(successor)
            heapq.heappush(waiting, successor)
        if len(states) > MAX_BLOCKS:
            break
    return None
