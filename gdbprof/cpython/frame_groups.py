"""Decode copied Python frames into groups, one for each call of the interpreter loop.

held    up to 3.10   each frame is a group; its anchor is the frame object itself
cframe  3.11, 3.12   a group's anchor is its _PyCFrame, on the C stack
shim    from 3.13    a group's anchor is the entry frame that begins it, on the C stack
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from gdbprof.cpython.code import Code
from gdbprof.cpython.layout import TAG_BITS, Layout
from gdbprof.model.frames import Frame, FrameGroup, Proof, PythonStack, Reason
from gdbprof.model.log import log_ignored
from gdbprof.model.memory import Memory, Unreadable, read, read_word

_MAX_THREAD_COPIES = 4096
_STATE_SIZE = 2048  # bytes, at most; a state holds the anchor that ends its chain
Chain = dict[int, tuple[int, ...]]  # leaf first: each frame's address and its raw members


class StateCopy(NamedTuple):
    """One thread state's frames. A thread has one state in each interpreter that it is in."""

    chain: Chain
    cframes: list[tuple[int, int]]  # leaf first: each one's address and current frame
    damage: Reason | None
    address: int = 0  # the state's


class PythonCopy(NamedTuple):
    states: list[StateCopy]
    codes: dict[int, Code]
    lines: Mapping[int, int] = {}  # of compiled frames, by address


def lies_in(address: int, state: int) -> bool:
    return 0 <= address - state < _STATE_SIZE


def interleave(
    stacks: Sequence[Sequence[FrameGroup]], place_of: Callable[[int], int]
) -> tuple[FrameGroup, ...]:
    """Join the frame groups of several thread states, by their anchors' places on the C stack."""

    def placed(groups: Sequence[FrameGroup]) -> Iterator[tuple[int, FrameGroup]]:
        place = 1 << 64
        for group in groups:
            place = (group.anchor and place_of(group.anchor)) or place
            yield -place, group

    return tuple(group for _, group in heapq.merge(*map(placed, stacks), key=itemgetter(0)))


class Decoder:
    def __init__(self, memory: Memory, layout: Layout, places: Sequence[int]) -> None:
        """`places` are those of the link, the code, the position and the flag in a raw frame."""
        self._memory = memory
        self._layout = layout
        self._conventions = layout.conventions
        _, self._code, self._position, self._flag = places

    @property
    def proof(self) -> Proof:
        return {"held": Proof.HELD, "none": Proof.NONE}.get(self._conventions.anchor, Proof.EXTENT)

    def decode(self, copy: PythonCopy, place_of: Callable[[int], int] = int) -> PythonStack:
        """`place_of` says where on the C stack an anchor is, or is held."""
        stacks: list[list[FrameGroup]] = []
        damage, is_unbegun = None, False
        for state in reversed(copy.states):  # the newest interpreter comes first in the list
            found: list[FrameGroup] = []
            try:
                self._decode_state(state, copy, found)
                if self._is_half_linked(state, copy):
                    damage = Reason.BROKEN_PYTHON_STACK
                is_unbegun |= self._is_unbegun(state, copy)
            except Unreadable as error:
                log_ignored(error)
                damage = Reason.BROKEN_PYTHON_STACK
            damage = damage or state.damage
            stacks += [found[::-1]] * bool(found)
        groups = interleave(stacks, place_of) if stacks[1:] else tuple(*stacks)
        if is_unbegun and not damage:
            return PythonStack(groups, self.proof, Reason.BROKEN_PYTHON_STACK, is_unbegun=True)
        return PythonStack(groups, self.proof, damage)

    def _is_half_linked(self, state: StateCopy, copy: PythonCopy) -> bool:
        """Compilers may make a frame the current one before they store the link to its caller.

        Until then a generator has no link, so the chain ends short of a shim.
        """
        shims = self._conventions.shim_owners
        if state.damage or not (state.chain and shims) or self._conventions.anchor == "none":
            return False
        root = next(reversed(state.chain))
        return state.chain[root][self._flag] not in shims and root not in copy.lines

    def _is_unbegun(self, state: StateCopy, copy: PythonCopy) -> bool:
        """True if the leaf has not begun. In 3.11 and 3.12 its link may then be stale."""
        if not state.chain or self._conventions.anchor != "cframe":
            return False
        leaf = next(iter(state.chain.values()))
        code = copy.codes.get(leaf[self._code])
        return bool(code and not code.is_compiled and self.offset(code, leaf[self._position]) < 0)

    def _decode_state(self, state: StateCopy, copy: PythonCopy, groups: list[FrameGroup]) -> None:
        """Add a state's frame groups, leaf first. Those read before any damage are kept."""
        conventions, flag, decode, codes = (
            self._conventions,
            self._flag,
            self.frame,
            copy.codes,
        )
        # Raw frames are told apart by identity here, since two may have the same members.
        compiled = {
            id(raw): FrameGroup(0, (self._compiled_frame(raw, codes, line),), idle=True)
            for address, line in copy.lines.items()
            if (raw := state.chain.get(address))
        }
        if conventions.anchor == "held":
            executing = conventions.executing_state
            for address, raw in state.chain.items():
                if id(raw) in compiled:
                    groups.append(compiled[id(raw)])
                elif frame := decode(raw, codes):
                    idle = executing is not None and raw[flag] != executing
                    groups.append(FrameGroup(address, (frame,), idle))
            return
        split = self._by_cframe(state) if conventions.anchor == "cframe" else self._by_shim(state)
        callee: tuple[int, ...] | None = None
        for anchor, members in split:
            first = members[-1] if members else ()
            if compiled:
                groups += [compiled[id(raw)] for raw in members if id(raw) in compiled]
                members = [raw for raw in members if id(raw) not in compiled]
            frames: list[Frame] = []
            linked, callee = self._count_linked(members, callee), first
            try:
                for count, raw in enumerate(members, 1):
                    if frame := decode(raw, codes):
                        frames.append(frame)
                    if count == linked and frames:
                        groups.append(FrameGroup(anchor, tuple(reversed(frames)), idle=True))
                        frames = []
            finally:
                if frames:
                    groups.append(FrameGroup(anchor, tuple(reversed(frames))))
            if not frames and anchor and not lies_in(anchor, state.address):
                groups.append(
                    FrameGroup(anchor, (), idle=True)
                )  # its loop is freeing its last frame

    def _compiled_frame(self, raw: tuple[int, ...], codes: dict[int, Code], line: int) -> Frame:
        """A frame of Nuitka's, which stores the line only before some calls.

        The `def` line is dropped.
        """
        function = codes[raw[self._code] & ~TAG_BITS].function
        is_known = line > function.first_line or function.name.startswith("<")
        return function._replace(line=max(line, 0) * is_known)

    def _by_shim(self, state: StateCopy) -> Iterable[tuple[int, list[tuple[int, ...]]]]:
        flag, shims = self._flag, self._conventions.shim_owners
        members: list[tuple[int, ...]] = []
        for address, raw in state.chain.items():
            if raw[flag] in shims:
                yield address, members
                members = []
            else:
                members.append(raw)
        yield 0, members

    def _by_cframe(self, state: StateCopy) -> Iterable[tuple[int, list[tuple[int, ...]]]]:
        """Split frames by cframe. A group must end at the previous cframe's current frame."""
        flag, shims = self._flag, self._conventions.shim_owners
        frames = iter(state.chain.items())
        address, raw = next(frames, (0, ()))
        ends = [frame for _, frame in state.cframes[1:]]
        for (anchor, _), end in zip(state.cframes, [*ends, 0], strict=False):
            members = []
            while address not in (end, 0):
                if raw[flag] not in shims:
                    members.append(raw)
                address, raw = next(frames, (0, ()))
            yield anchor, members
            if address != end:
                if state.damage:
                    return
                raise Unreadable("a group of frames does not lead to its caller")

    def _count_linked(
        self, members: Sequence[tuple[int, ...]], callee: tuple[int, ...] | None
    ) -> int:
        """How many of a group's innermost frames were only linked in by throw() or close().

        This group's loop is not executing those generators: they come after the C code that it
        called. `callee` is the first frame of the next group, or None if this is the innermost.
        """
        conventions, count = self._conventions, 0
        opcodes = conventions.awaiting_opcodes
        if callee is None and opcodes:
            return 0  # an executing generator passes through the same instruction
        if callee and callee[self._flag] == conventions.generator_owner:
            # At these an executing generator calls a monitor, but that is a plain function.
            opcodes += conventions.instrumented_opcodes
        for raw in members:
            if raw[self._flag] != conventions.generator_owner:
                break
            if conventions.awaiting_opcodes:
                opcode, argument = self._memory.read_some(raw[self._position], 2).ljust(2, b"\0")
                wanted = conventions.awaiting_argument
                if opcode not in opcodes or argument & wanted != wanted:
                    break
            elif count == len(members) - 1:
                break  # in 3.11 an executing generator is the first frame of its group
            count += 1
        return count

    def frame(self, raw: tuple[int, ...], codes: dict[int, Code]) -> Frame | None:
        """Decode a raw frame. None for a shim or a trampoline, which are the interpreter's own."""
        if raw[self._flag] in self._conventions.shim_owners:
            return None
        code = codes.get(raw[self._code] & ~TAG_BITS)
        if code is None:
            raise Unreadable("a frame without code")
        position = raw[self._position]
        frame = code.function if code.is_compiled else code.frames.get(position)
        if frame is None and not code.is_trampoline:
            offset = self.offset(code, position)
            frame = code.frames[position] = code.frame_at(offset, self._conventions.line_table)
        return frame

    def offset(self, code: Code, position: int) -> int:
        """The offset in bytes of the instruction that a raw frame is at."""
        layout = self._layout
        if self._conventions.anchor == "held":
            return position * self._conventions.index_scale
        starts = [code.address + layout["code.instructions"]]
        # Before its first instruction, a frame points one unit ahead of the code.
        if not -2 <= position - starts[0] < code.size and "code.thread_copies" in layout:
            copies = read_word(self._memory, code.address + layout["code.thread_copies"])
            count = min(read_word(self._memory, copies), _MAX_THREAD_COPIES)
            starts = list(memoryview(read(self._memory, copies + 8, 8 * count)).cast("Q"))
        for start in starts:
            if -2 <= position - start < code.size:
                return position - start
        raise Unreadable("a frame points outside its code")
