"""Read a thread's Python stack, in two steps: `copy` while it is held, `decode` afterwards.

The frames are split into runs of the interpreter loop, each with the anchor that the merge needs:

    held    up to 3.10   each frame is a run; its anchor is the frame object itself
    cframe  3.11, 3.12   a run's anchor is its _PyCFrame, on the C stack
    shim    from 3.13    a run's anchor is the entry frame that begins it, on the C stack
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gdbprof.cpython.code import Code, CodeCache
from gdbprof.cpython.layout import TAG_BITS, Layout
from gdbprof.cpython.strings import Strings
from gdbprof.cpython.structs import Record
from gdbprof.model.frames import Frame, Proof, PythonStack, Reason, Run
from gdbprof.model.log import log_ignored
from gdbprof.model.memory import WORD, Memory, Unreadable, read, read_word, whole_words

MAX_FRAMES = 250_000
_WINDOW = 4096  # bytes read at a time; frames lie close together, callers below callees
_MAX_THREAD_COPIES = 4096
_MAX_CHUNKS, _LARGEST_CHUNK = 2048, 1 << 20
Chain = dict[int, tuple[int, ...]]  # leaf first: each frame's address and its raw members


class ThreadState(NamedTuple):
    address: int
    interpreter: int
    pointer: int  # pthread_self() of the thread that it belongs to


class StateCopy(NamedTuple):
    """One thread state's frames. A thread has one state in each interpreter that it is in."""

    chain: Chain
    cframes: list[tuple[int, int]]  # leaf first: each one's address and current frame
    damage: Reason | None


class PythonCopy(NamedTuple):
    states: list[StateCopy]
    codes: dict[int, Code]


class StackReader:
    def __init__(self, memory: Memory, layout: Layout, cache: bool = True) -> None:
        self._memory = memory
        self._layout = layout
        self._conventions = conventions = layout.conventions
        self.strings = Strings(memory, layout)
        self._codes = CodeCache(memory, layout, self.strings, cache)
        held = conventions.anchor == "held"
        self._frame = Record(
            layout,
            ("frame.previous", "Q"),
            ("frame.code", "Q"),
            ("frame.instruction_index", "i") if held else ("frame.instruction", "Q"),
            ("frame.state", "b") if held else ("frame.owner", "b"),
        )
        self._previous, self._code, self._position, self._flag = self._frame.places
        self._thread = Record(
            layout,
            ("thread.cframe" if conventions.anchor == "cframe" else "thread.frame", "Q"),
            *(("thread.stack_top", "Q"), ("thread.stack_limit", "Q")),
        )
        if conventions.anchor == "cframe":
            self._cframe = Record(layout, ("cframe.frame", "Q"), ("cframe.previous", "Q"))

    def copy(self, states: Iterable[int], stack: bytes = b"", stack_start: int = 0) -> PythonCopy:
        """Copy the frames of these thread states. `stack` is the C stack, if it is at hand."""
        copies = [self._copy_state(state, stack, stack_start) for state in states]
        return PythonCopy(copies, self.current_codes([each.chain for each in copies]))

    def position(self, state: int) -> tuple[int, ...]:
        """The code object and instruction of the innermost frame. Raises Unreadable."""
        leaf = self._read_thread(state)[0]
        if leaf and self._conventions.anchor == "cframe":
            leaf = read_word(self._memory, leaf + self._layout["cframe.frame"])
        raw = self.read_frame(self._memory, leaf) if leaf else None
        return (raw[self._code], raw[self._position]) if raw else ()

    def chunks(self, state: int) -> Iterator[range]:
        """From 3.11, the blocks that hold a thread's frames. A hint, which may be wrong.

        The state's pointer to the newest lies before its stack top, and each block begins with a
        pointer to the one before, and its own size.
        """
        if "thread.stack_top" in self._layout:
            chunk = read_word(self._memory, state + self._layout["thread.stack_top"] - WORD)
            for _ in range(_MAX_CHUNKS):
                previous, size = (
                    whole_words(read(self._memory, chunk, 2 * WORD)) if chunk else (0, 0)
                )
                if not 0 < size <= _LARGEST_CHUNK:
                    return
                yield range(chunk, chunk + size)
                chunk = previous

    def _read_thread(self, state: int) -> tuple[int, ...]:
        thread = self._thread
        return thread.unpack(read(self._memory, state + thread.start, thread.size))

    def read_frame(self, memory: Memory, address: int) -> tuple[int, ...]:
        """One frame's raw members, for a chain that is found some other way."""
        return self._frame.unpack_raw(read(memory, address + self._frame.start, self._frame.size))

    def caller_of(self, raw: tuple[int, ...]) -> int:
        return raw[self._previous]

    def is_generator(self, raw: tuple[int, ...]) -> bool:
        return raw[self._flag] == self._conventions.generator_owner

    def without_shims(self, chain: Chain) -> list[int]:
        shims = self._conventions.shim_owners
        return [address for address, raw in chain.items() if raw[self._flag] not in shims]

    def located(self, chain: Chain, codes: dict[int, Code]) -> list[tuple[int, Frame]]:
        """Each frame with its address, root first. Raises Unreadable."""
        frames = ((at, self._decode_frame(raw, codes)) for at, raw in reversed(chain.items()))
        return [(address, frame) for address, frame in frames if frame]

    def current_codes(self, chains: list[Chain]) -> dict[int, Code]:
        code, flag, shims = self._code, self._flag, self._conventions.shim_owners
        return self._codes.current(
            {
                raw[code] & ~TAG_BITS
                for chain in chains
                for raw in chain.values()
                if raw[flag] not in shims
            }
        )

    def _copy_state(self, state: int, stack: bytes, stack_start: int) -> StateCopy:
        cframes: list[tuple[int, int]] = []
        try:
            leaf, top, limit = self._read_thread(state)
            if self._conventions.anchor == "cframe":
                cframes = self._walk_cframes(leaf, stack, stack_start)
                leaf = cframes[0][1] if cframes else 0
        except Unreadable as error:
            log_ignored(error)
            return StateCopy({}, [], Reason.BROKEN_PYTHON_STACK)
        if top <= leaf < limit:  # a frame that has been popped: the pointer to it is stale
            return StateCopy({}, [], Reason.BROKEN_PYTHON_STACK)
        chain, damage = self._walk(leaf, stack, stack_start, MAX_FRAMES)
        return StateCopy(chain, cframes, damage)

    def _walk_cframes(self, address: int, stack: bytes, stack_start: int) -> list[tuple[int, int]]:
        record = self._cframe
        found: dict[int, int] = {}
        unpack, (frame, previous) = record.unpack_raw, record.places
        base, last = stack_start - record.start, len(stack) - record.size
        while address:
            if address in found or len(found) > MAX_FRAMES:
                raise Unreadable("a cycle of cframes")
            if 0 <= address - base <= last:
                raw = unpack(stack, address - base)
            else:
                raw = unpack(read(self._memory, address + record.start, record.size))
            found[address], address = raw[frame], raw[previous]
        return list(found.items())

    def _walk(
        self, address: int, stack: bytes, stack_start: int, limit: int
    ) -> tuple[Chain, Reason | None]:
        """The hottest loop of the pause, so it is written out flat."""
        start, size, unpack = self._frame.start, self._frame.size, self._frame.unpack_raw
        read_some, previous = self._memory.read_some, self._previous
        stack_base, stack_last = stack_start - start, len(stack) - size
        window, base, last = b"", 0, -1
        chain: Chain = {}
        for _ in range(limit):
            if not address:
                return chain, None
            if address in chain:
                return chain, Reason.BROKEN_PYTHON_STACK
            if 0 <= address - base <= last:
                raw = unpack(window, address - base)
            elif 0 <= address - stack_base <= stack_last:
                raw = unpack(stack, address - stack_base)
            else:
                first = (address + start) & -_WINDOW
                window = read_some(first, address + start + size - first)
                base, last = first - start, len(window) - size
                if address - base > last:
                    return chain, Reason.BROKEN_PYTHON_STACK
                raw = unpack(window, address - base)
            chain[address] = raw
            address = raw[previous]
        return chain, Reason.TOO_DEEP if address else None

    def decode(self, copy: PythonCopy) -> PythonStack:
        anchor = self._conventions.anchor
        proof = {"held": Proof.HELD, "none": Proof.NONE}.get(anchor, Proof.EXTENT)
        runs: list[Run] = []
        damage = None
        for state in reversed(copy.states):  # the newest interpreter comes first in the list
            found: list[Run] = []
            try:
                self._decode_state(state, copy.codes, found)
                if self._is_half_linked(state, copy.codes):
                    damage = Reason.BROKEN_PYTHON_STACK
            except Unreadable as error:
                log_ignored(error)
                damage = Reason.BROKEN_PYTHON_STACK
            damage = damage or state.damage
            runs += reversed(found)
        if sum(bool(state.chain) for state in copy.states) > 1 and proof is Proof.EXTENT:
            runs.sort(key=lambda run: -run.anchor)
        return PythonStack(tuple(runs), proof, damage)

    def _is_half_linked(self, state: StateCopy, codes: dict[int, Code]) -> bool:
        """Compilers may make a frame the current one before they store the link to its caller.

        Until then a generator has no link, so the chain ends short of a shim; and up to 3.12 a
        frame that has not begun may have the link of an earlier call, which skips callers.
        """
        conventions, frames = self._conventions, state.chain.values()
        if state.damage or not frames or conventions.anchor not in ("cframe", "shim"):
            return False
        leaf, root = next(iter(frames)), next(reversed(frames))
        if conventions.shim_owners and root[self._flag] not in conventions.shim_owners:
            return True
        code = codes.get(leaf[self._code]) if conventions.anchor == "cframe" else None
        return code is not None and self._offset(code, leaf[self._position]) < 0

    def _decode_state(self, state: StateCopy, codes: dict[int, Code], runs: list[Run]) -> None:
        """Add the runs, leaf first. What was read before any damage stays in `runs`."""
        conventions, flag, decode = self._conventions, self._flag, self._decode_frame
        if conventions.anchor == "held":
            executing = conventions.executing_state
            for address, raw in state.chain.items():
                if frame := decode(raw, codes):
                    idle = executing is not None and raw[flag] != executing
                    runs.append(Run(address, (frame,), idle))
            return
        groups = self._by_cframe(state) if conventions.anchor == "cframe" else self._by_shim(state)
        for index, (anchor, members) in enumerate(groups):
            frames: list[Frame] = []
            linked = self._count_linked(members, is_leaf=index == 0)
            try:
                for count, raw in enumerate(members, 1):
                    if frame := decode(raw, codes):
                        frames.append(frame)
                    if count == linked and frames:
                        runs.append(Run(anchor, tuple(reversed(frames)), idle=True))
                        frames = []
            finally:
                if frames:
                    runs.append(Run(anchor, tuple(reversed(frames))))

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
        """A run ends where the one before it stands, which also shows that the chain is whole."""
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
                raise Unreadable("a run of frames does not lead to its caller")

    def _count_linked(self, members: Sequence[tuple[int, ...]], is_leaf: bool) -> int:
        """How many of a run's innermost frames were only linked in by throw() or close().

        Those generators are not this run's to execute: they come after the C code that it called.
        """
        conventions, count = self._conventions, 0
        if is_leaf and conventions.awaiting_opcodes:
            return 0  # an executing generator passes through the same instruction
        for raw in members:
            if raw[self._flag] != conventions.generator_owner:
                break
            if conventions.awaiting_opcodes:
                opcode, argument = self._memory.read_some(raw[self._position], 2).ljust(2, b"\0")
                wanted = conventions.awaiting_argument
                if opcode not in conventions.awaiting_opcodes or argument & wanted != wanted:
                    break
            elif count == len(members) - 1:
                break  # in 3.11 a generator that executes is the first frame of its own run
            count += 1
        return count

    def _decode_frame(self, raw: tuple[int, ...], codes: dict[int, Code]) -> Frame | None:
        """None for a frame of the interpreter's own."""
        if raw[self._flag] in self._conventions.shim_owners:
            return None
        code = codes.get(raw[self._code] & ~TAG_BITS)
        if code is None:
            raise Unreadable("a frame without code")
        position = raw[self._position]
        frame = code.frames.get(position)
        if frame is None and not code.is_trampoline:
            offset = self._offset(code, position)
            frame = code.frames[position] = code.frame_at(offset, self._conventions.line_table)
        return frame

    def _offset(self, code: Code, position: int) -> int:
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
