"""Copy a thread's Python frames while it is held. `frame_groups` decodes them afterwards."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from gdbprof.cpython.code import Code, CodeCache
from gdbprof.cpython.frame_groups import Chain, Decoder, PythonCopy, StateCopy, lies_in
from gdbprof.cpython.layout import TAG_BITS, Layout
from gdbprof.cpython.strings import Strings
from gdbprof.cpython.structs import Record
from gdbprof.model.chains import MAX_HEADS, FrameChain
from gdbprof.model.frames import Frame, Reason
from gdbprof.model.log import ignored, log_ignored
from gdbprof.model.memory import WORD, Memory, Unreadable, read, read_int, read_word

MAX_FRAMES = 250_000
_WINDOW = 4096  # bytes read at a time; frames lie close together, callers below callees
_MAX_GROUP = 10_000  # frames that are passed in search of an anchor


class ThreadState(NamedTuple):
    address: int
    interpreter: int
    pointer: int  # pthread_self() of the thread that it belongs to


def _last(chain: Chain) -> Chain:
    """A chain's two outermost frames."""
    return {address: chain[address] for address in islice(reversed(chain), 2)}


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
        self.decoder = Decoder(memory, layout, self._frame.places)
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
        """The innermost anchor of a state, which may be running meanwhile. Zero if it has none."""
        with ignored(Unreadable):
            address = self._read_thread(state)[0]
            for _ in range(_MAX_GROUP if self._conventions.anchor == "shim" else 0):
                raw = self.read_frame(self._memory, address) if address else None
                if raw is None or raw[self._flag] in self._conventions.shim_owners:
                    break
                address = raw[self._previous]
            return address
        return 0

    def anchors(self, state: int, copy: StateCopy) -> Iterator[int]:
        """A state's anchors on the C stack, innermost first. They exist from 3.11."""
        found: Iterable[int] = (address for address, _ in copy.cframes)
        if self._conventions.anchor == "shim":
            shims = self._conventions.shim_owners
            found = (address for address, raw in copy.chain.items() if raw[self._flag] in shims)
        return (address for address in found if not lies_in(address, state))

    def outer_anchors(self, state: int, copy: StateCopy) -> list[int]:
        """The innermost and outermost anchors, if the chain is whole and ends in its state."""
        if copy.damage or (copy.cframes and not lies_in(copy.cframes[-1][0], state)):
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
        mask = (1 << 8 * self._chain.position_size) - 1  # as a capture reads it, without a sign
        return (raw[self._code], raw[self._position] & mask) if raw else ()

    def frame_chain(self, states: Sequence[ThreadState]) -> FrameChain:
        """Where a capture finds all that `copy_state` and `current_codes` will read."""
        head = "thread.cframe" if self._conventions.anchor == "cframe" else "thread.frame"
        heads = tuple(state.address + self._layout[head] for state in states[:MAX_HEADS])
        return self._chain._replace(heads=heads, settled=self._codes.settled)

    @cached_property
    def _chain(self) -> FrameChain:
        layout, conventions = self._layout, self._conventions
        is_held, has_cframes = conventions.anchor == "held", conventions.anchor == "cframe"
        flag = "frame.state" if is_held else "frame.owner"
        code_size, members = self._codes.members
        return FrameChain(
            heads=(),
            hop=layout["cframe.frame"] if has_cframes else -1,
            hop_link=layout["cframe.previous"] if has_cframes else 0,
            start=self._frame.start,
            size=self._frame.size,
            link=layout["frame.previous"],
            code=layout["frame.code"],
            position=layout["frame.instruction_index" if is_held else "frame.instruction"],
            position_size=4 if is_held else WORD,
            flag=layout[flag if flag in layout else "frame.code"],
            skipped_flags=sum(1 << owner for owner in conventions.shim_owners),
            code_mask=~TAG_BITS % (1 << 64),
            limit=MAX_FRAMES,
            code_size=code_size,
            members=members,
            length=layout["object.size"],
        )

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

    def code_of(self, raw: tuple[int, ...]) -> int:
        return raw[self._code] & ~TAG_BITS

    def offset_of(self, raw: tuple[int, ...], code: Code) -> int:
        return self.decoder.offset(code, raw[self._position])

    def frames_of(self, python: PythonCopy, code: int) -> Iterator[int]:
        """The addresses of the frames that run a code object, innermost first."""
        frames = (frame for state in python.states for frame in state.chain.items())
        return (address for address, raw in frames if raw[self._code] & ~TAG_BITS == code)

    def located(self, chain: Chain, codes: dict[int, Code]) -> list[tuple[int, Frame]]:
        """Each frame with its address, root first. Raises Unreadable."""
        frames = ((at, self.decoder.frame(raw, codes)) for at, raw in reversed(chain.items()))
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
        while address and len(found) <= MAX_FRAMES:  # the chain of frames is then cut too
            if address in found:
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
        """Follow a chain of frames. This is the pause's hottest loop, so it is inlined by hand."""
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
