"""Code as blocks: instructions that run one after another, up to a call, a jump or a return.

A block is decoded from whichever address control reaches, so data among the code is never read
as instructions, and two blocks may overlap.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from gdbprof.arch import Architecture
from gdbprof.model.instructions import Effect, Flow, Instruction

MAX_BLOCKS = 5_000  # that one question may visit
_NEAR_BLOCKS, _CALLS_FOLLOWED = 50, 2  # in search of a callee's return
_MAX_KEPT = 300_000  # instructions
_FIRST_CHUNK, _LARGEST_CHUNK = 256, 4096  # bytes that are disassembled at a time
_MAX_BLOCK = 1 << 20  # bytes
Listing = Sequence[tuple[int, int, Instruction]]  # each with its address and its end


class Block(NamedTuple):
    start: int
    end: int
    effects: tuple[Effect, ...]
    flow: Flow  # of its last instruction
    successors: tuple[int, ...]
    is_open: bool  # it may also go on at places that are not known
    callee: int | None = None


class Outline(Protocol):
    """What a file tells of its functions."""

    def function_at(self, address: int) -> range | None: ...

    def end_of(self, address: int) -> int | None:
        """An address past which the code at this address cannot fall through."""

    def never_returns(self, entry: int) -> bool:
        """True if the function's name shows that it never returns."""


class Blocks:
    def __init__(
        self,
        arch: Architecture,
        read: Callable[[int, int], bytes],
        disassemble: Callable[[bytes, int], Listing],
        outline: Outline | None = None,
    ) -> None:
        self.arch = arch
        self.read = read
        self._disassemble = disassemble
        self._outline = outline
        self._end_of = outline.end_of if outline else lambda address: None
        self._returns: dict[int, bool] = {}
        self._instructions: dict[int, tuple[int, Instruction]] = {}
        self._blocks: dict[int, Block] = {}
        self._chunk, self._chunk_end = _FIRST_CHUNK, 0

    def at(self, start: int) -> Block:
        if start not in self._blocks:
            if len(self._instructions) > _MAX_KEPT:
                self._instructions.clear()
                self._blocks.clear()
            self._blocks[start] = self._decode(start)
        return self._blocks[start]

    def instructions(self, start: int) -> Iterator[tuple[int, int, Instruction]]:
        """The instructions of the block that begins at `start`."""
        limit = self._end_of(start) or start + _MAX_BLOCK
        while start < limit:
            end, instruction = self._instructions.get(start) or self._fetch(start)
            yield start, end, instruction
            if instruction.flow is not Flow.NEXT:
                return
            start = end

    def successors(self, block: Block, depth: int = _CALLS_FOLLOWED) -> tuple[int, ...]:
        """A block's successors, without the code after a call that never returns."""
        outline, callee = self._outline, block.callee
        if outline is None or callee is None or not block.successors:
            return block.successors
        if outline.never_returns(callee):
            return ()
        if depth and not outline.function_at(block.start) and not self._may_return(callee, depth):
            return ()
        return block.successors

    def _may_return(self, entry: int, depth: int) -> bool:
        if entry not in self._returns:
            waiting, seen, found = [entry], {entry}, False
            while waiting and not found:
                block = self.at(waiting.pop())
                found = block.is_open or block.flow is Flow.RETURN or len(seen) > _NEAR_BLOCKS
                waiting += (new := set(self.successors(block, depth - 1)) - seen)
                seen |= new
            self._returns[entry] = found
        return self._returns[entry]

    def is_returned_to(self, address: int) -> bool:
        """True if the call before this address can return."""
        size = self.arch.longest_call
        callee = self.arch.direct_call_target(self.read(address - size, size), address)
        call = Block(address - 1, address, (), Flow.CALL, (address,), False, callee)
        return self._runs_on(address) and bool(self.successors(call))

    def _runs_on(self, address: int) -> bool:
        """True if the address is in the same function as the byte before it."""
        return self._end_of(address - 1) != address

    def may_reach(self, entry: int, address: int | None) -> bool:
        """True if a call of `entry` can jump on to the address. None stands for other code."""
        waiting, seen = [entry], {entry}
        while waiting:
            block = self.at(waiting.pop())
            if block.is_open or len(seen) > MAX_BLOCKS:
                return True
            if address is not None and block.start <= address < block.end:
                return True
            waiting += set(block.successors) - seen
            seen.update(block.successors)
        return False

    def _decode(self, start: int) -> Block:
        effects: list[Effect] = []
        end, last = start, Instruction(Flow.STOP)
        for _, end, last in self.instructions(start):  # noqa: B007
            effects += last.effects
        flow, _, target = last
        successors = []
        if flow in (Flow.CALL, Flow.BRANCH) and self._runs_on(end):
            successors.append(end)
        if flow in (Flow.JUMP, Flow.BRANCH) and target is not None:
            successors.append(target)
        # Assembly may run on into the next function, and a jump may lead out of this code.
        is_open = flow in (Flow.TAIL_CALL, Flow.NEXT) or end == start
        is_open |= flow is Flow.JUMP and target is None
        callee = target if flow is Flow.CALL else None
        return Block(start, end, tuple(effects), flow, tuple(successors), is_open, callee)

    def _fetch(self, address: int) -> tuple[int, Instruction]:
        is_sequel = 0 <= self._chunk_end - address <= 2 * self.arch.longest_instruction
        self._chunk = min(4 * self._chunk, _LARGEST_CHUNK) if is_sequel else _FIRST_CHUNK
        code = self.read(address, self._chunk)
        self._chunk_end = address + len(code)
        # An instruction that the chunk cuts short may read as another.
        last = self._chunk_end - self.arch.longest_instruction * (len(code) == self._chunk)
        for start, end, instruction in self._disassemble(code, address) if code else ():
            if start < last and end <= self._chunk_end:
                self._instructions[start] = end, instruction
        return self._instructions.get(address, (address, Instruction(Flow.STOP)))
