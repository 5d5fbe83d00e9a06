"""Read a thread's Python stack, in two steps: `copy` while it is held, `decode` afterwards.

The frames are split into runs of the interpreter loop, each with the anchor that the merge needs:

    held    up to 3.10   each frame is a run; its anchor is the frame object itself
    cframe  3.11, 3.12   a run's anchor is its _PyCFrame, on the C stack
    shim    from 3.13    a run's anchor is the entry frame that begins it, on the C stack
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from gdbprof.cpython.code import Code, CodeCache
from gdbprof.cpython.layout import TAG_BITS, Layout
from gdbprof.cpython.strings import Strings
from gdbprof.cpython.structs import Record
from gdbprof.model.frames import Frame, Proof, PythonStack, Reason, Run
from gdbprof.model.log import ignored, log_ignored
from gdbprof.model.memory import WORD, Memory, Unreadable, read, read_int, read_word, whole_words

MAX_FRAMES = 250_000
_WINDOW = 4096  # bytes read at a time; frames lie close together, callers below callees
_MAX_THREAD_COPIES = 4096
_MAX_RUN = 10_000  # frames that are passed in search of an anchor
_STATE_SIZE = 2048  # bytes, at most; a state holds the anchor that ends its chain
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
    address: int = 0  # the state's


class PythonCopy(NamedTuple):
    states: list[StateCopy]
    codes: dict[int, Code]
    lines: Mapping[int, int] = {}  # of compiled frames, by address


def _lies_in(address: int, state: int) -> bool:
    return 0 <= address - state < _STATE_SIZE


def _last(chain: Chain) -> Chain:
    """Its two outermost frames."""
    return {address: chain[address] for address in islice(reversed(chain), 2)}


def interleave(stacks: Sequence[Sequence[Run]], place_of: Callable[[int], int]) -> tuple[Run, ...]:
    """Join the runs of several thread states, by the places of their anchors on the C stack."""

    def placed(runs: Sequence[Run]) -> Iterator[tuple[int, Run]]:
        place = 1 << 64
        for run in runs:
            place = (run.anchor and place_of(run.anchor)) or place
            yield -place, run

    return tuple(run for _, run in heapq.merge(*map(placed, stacks), key=itemgetter(0)))


class StackReader:
    def __init__(self, memory: Memory, layout: Layout, cache: bool = True) -> None:
        self._memory = memory
        self._layout = layout
        self._conventions = conventions = layout.conventions
        self.strings = Strings(memory, layout)
        self._codes = CodeCache(memory, layout, self.strings, cache)
        held = conventions.anchor == "held"
        self._knows_frame_objects = "frame_object.line" in layout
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
        return self.with_codes([self.copy_state(state, stack, stack_start) for state in states])

    def with_codes(self, copies: list[StateCopy]) -> PythonCopy:
        codes = self.current_codes([each.chain for each in copies])
        if self._knows_frame_objects and any(c.is_compiled is not False for c in codes.values()):
            return PythonCopy(copies, codes, self._compiled_lines(copies, codes))
        return PythonCopy(copies, codes)

    def _compiled_lines(self, copies: list[StateCopy], codes: dict[int, Code]) -> dict[int, int]:
        """Nuitka's frames have a type of their own, and keep the line in the frame object."""
        layout, memory, lines = self._layout, self._memory, {}
        for address, raw in (frame for each in copies for frame in each.chain.items()):
            code = codes.get(raw[self._code] & ~TAG_BITS)
            if code is None or code.is_compiled is False:
                continue
            with ignored(Unreadable):
                own = address if raw[self._position] == -1 else 0
                if "frame.object" in layout and self.is_generator(raw):
                    own = read_word(memory, address + layout["frame.object"])
                kind = own and read_word(memory, own + layout["object.type"])
                name = kind and read_word(memory, kind + layout["type.name"])
                code.is_compiled = bool(name) and memory.read_some(name, 15) == b"compiled_frame\0"
                if code.is_compiled:
                    lines[address] = read_int(memory, own + layout["frame_object.line"])
        return lines

    def innermost_anchor(self, state: int) -> int:
        """Of a state that may be running on; zero if it has none."""
        with ignored(Unreadable):
            address = self._read_thread(state)[0]
            for _ in range(_MAX_RUN if self._conventions.anchor == "shim" else 0):
                raw = self.read_frame(self._memory, address) if address else None
                if raw is None or raw[self._flag] in self._conventions.shim_owners:
                    break
                address = raw[self._previous]
            return address
        return 0

    def anchors(self, state: int, copy: StateCopy) -> Iterator[int]:
        """From 3.11, the addresses on the C stack, innermost first."""
        found: Iterable[int] = (address for address, _ in copy.cframes)
        if self._conventions.anchor == "shim":
            shims = self._conventions.shim_owners
            found = (address for address, raw in copy.chain.items() if raw[self._flag] in shims)
        return (address for address in found if not _lies_in(address, state))

    def outer_anchors(self, state: int, copy: StateCopy) -> list[int]:
        """The innermost and the outermost, if the chain between is whole and ends in its state."""
        if copy.damage or (copy.cframes and not _lies_in(copy.cframes[-1][0], state)):
            return []
        backwards = copy._replace(chain=_last(copy.chain), cframes=copy.cframes[-2:])
        ends = next(self.anchors(state, copy), 0), next(self.anchors(state, backwards), 0)
        return list(ends) if all(ends) else []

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

    def copy_state(self, state: int, stack: bytes, stack_start: int) -> StateCopy:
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
        return StateCopy(chain, cframes, damage, state)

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

    @property
    def proof(self) -> Proof:
        return {"held": Proof.HELD, "none": Proof.NONE}.get(self._conventions.anchor, Proof.EXTENT)

    def decode(self, copy: PythonCopy, place_of: Callable[[int], int] = int) -> PythonStack:
        """`place_of` says where on the C stack an anchor is, or is held."""
        stacks: list[list[Run]] = []
        damage = None
        for state in reversed(copy.states):  # the newest interpreter comes first in the list
            found: list[Run] = []
            try:
                self._decode_state(state, copy, found)
                if self._is_half_linked(state, copy):
                    damage = Reason.BROKEN_PYTHON_STACK
            except Unreadable as error:
                log_ignored(error)
                damage = Reason.BROKEN_PYTHON_STACK
            damage = damage or state.damage
            stacks += [found[::-1]] * bool(found)
        runs = interleave(stacks, place_of) if stacks[1:] else tuple(*stacks)
        return PythonStack(runs, self.proof, damage)

    def _is_half_linked(self, state: StateCopy, copy: PythonCopy) -> bool:
        """Compilers may make a frame the current one before they store the link to its caller.

        Until then a generator has no link, so the chain ends short of a shim; and up to 3.12 a
        frame that has not begun may have the link of an earlier call, which skips callers.
        """
        conventions, frames = self._conventions, state.chain.values()
        if state.damage or not frames or conventions.anchor not in ("cframe", "shim"):
            return False
        leaf, root = next(iter(frames)), next(reversed(frames))
        if conventions.shim_owners and root[self._flag] not in conventions.shim_owners:
            return next(reversed(state.chain)) not in copy.lines
        code = copy.codes.get(leaf[self._code]) if conventions.anchor == "cframe" else None
        return (
            code is not None
            and not code.is_compiled
            and self._offset(code, leaf[self._position]) < 0
        )

    def _decode_state(self, state: StateCopy, copy: PythonCopy, runs: list[Run]) -> None:
        """Add the runs, leaf first. What was read before any damage stays in `runs`."""
        conventions, flag, decode, codes = (
            self._conventions,
            self._flag,
            self._decode_frame,
            copy.codes,
        )
        # Raw frames are told apart by identity here, since two may have the same members.
        compiled = {
            id(raw): Run(0, (self._compiled_frame(raw, codes, line),), idle=True)
            for address, line in copy.lines.items()
            if (raw := state.chain.get(address))
        }
        if conventions.anchor == "held":
            executing = conventions.executing_state
            for address, raw in state.chain.items():
                if id(raw) in compiled:
                    runs.append(compiled[id(raw)])
                elif frame := decode(raw, codes):
                    idle = executing is not None and raw[flag] != executing
                    runs.append(Run(address, (frame,), idle))
            return
        groups = self._by_cframe(state) if conventions.anchor == "cframe" else self._by_shim(state)
        callee: tuple[int, ...] | None = None
        for anchor, members in groups:
            first = members[-1] if members else ()
            if compiled:
                runs += [compiled[id(raw)] for raw in members if id(raw) in compiled]
                members = [raw for raw in members if id(raw) not in compiled]
            frames: list[Frame] = []
            linked, callee = self._count_linked(members, callee), first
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
            if not frames and anchor and not _lies_in(anchor, state.address):
                runs.append(Run(anchor, (), idle=True))  # its loop is freeing its last frame

    def _compiled_frame(self, raw: tuple[int, ...], codes: dict[int, Code], line: int) -> Frame:
        """Nuitka notes the line only before some calls. Until then it is that of the `def`."""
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

    def _count_linked(
        self, members: Sequence[tuple[int, ...]], callee: tuple[int, ...] | None
    ) -> int:
        """How many of a run's innermost frames were only linked in by throw() or close().

        Those generators are not this run's to execute: they come after the C code that it called.
        `callee` is the first frame of the next run, or None if this is the innermost.
        """
        conventions, count = self._conventions, 0
        opcodes = conventions.awaiting_opcodes
        if callee is None and opcodes:
            return 0  # an executing generator passes through the same instruction
        if callee and self.is_generator(callee):  # and at these it also calls a monitor's function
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
        frame = code.function if code.is_compiled else code.frames.get(position)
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
