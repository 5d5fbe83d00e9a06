"""What a thread's registers tell beyond its stack: C variables, and where it faulted."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from itertools import takewhile

from gdbprof.analysis.display import Display, frame_label
from gdbprof.analysis.origins import is_system
from gdbprof.gdb.stub import FrameState
from gdbprof.model.dumps import Crash
from gdbprof.model.frames import Frame, Kind, NativeStack
from gdbprof.model.memory import WORD, Memory
from gdbprof.model.snapshots import Snapshot, Variable
from gdbprof.pipeline.crash_causes import Site
from gdbprof.stacks.unwind import frame_states, known_registers
from gdbprof.symbols.address_space import AddressSpace

MAX_FRAMES = 60  # the most frames of a thread that get their variables, innermost first
_CYTHON = "__pyx_v_"
# The C library's functions that send a signal, and how many frames of its own may lie below one.
_RAISING = re.compile(r"(?:__GI_)?_*(?:raise|gsignal|abort|t?g?kill|pthread_kill\w*)")
_RAISING_DEPTH = 3
_LONGEST_FRAME = 1 << 20


class NativeFrames:
    def __init__(
        self, snapshot: Snapshot, native: NativeStack, code: AddressSpace, memory: Memory
    ) -> None:
        """`memory` is read for what the snapshot does not have, and may have changed since."""
        assert snapshot.native
        self._copy, self._code, self._memory = snapshot.native, code, memory
        states = frame_states(snapshot.native, code, snapshot.python)
        self._frames = list(zip(reversed(native.frames), states, strict=False))  # leaf first

    def variables(
        self, stack: Sequence[Frame], only: int | None = None
    ) -> list[tuple[Variable, ...]]:
        """The C variables of each frame of the merged stack.

        With `only`, which is the depth of a native frame, just that frame's arguments, without what
        they point to.
        """
        calls: list[tuple[Frame, tuple[Variable, ...]]] = []  # leaf first
        left = MAX_FRAMES
        for index, (frame, _) in enumerate(self._frames):
            own = frame.location.frames
            is_shown = not (is_system(frame.location.library) or all(f.plumbing for f in own))
            is_wanted = index == only or (only is None and is_shown and left > 0)
            found = self._variables(index) if is_wanted and any(f.line for f in own) else []
            left -= is_wanted
            found = found if len(found) == len(own) else found[:1] + [[]] * len(own)
            for call, variables in reversed(list(zip(own, found, strict=False))):
                if only is not None:
                    variables = [_bare(each) for each in variables if each.is_argument]
                calls.append((call._replace(plumbing=False), _as_written(call, variables)))
        return [
            calls.pop()[1] if calls and calls[-1][0] == frame._replace(plumbing=False) else ()
            for frame in stack
        ]

    @property
    def sites(self) -> list[Site]:
        """The frames that signals have interrupted, leaf first."""
        return [self._site(depth) for depth, (_, (_, is_so)) in enumerate(self._frames) if is_so]

    def culprit(self, site: Site) -> int:
        """The depth of the frame to blame: where there is no code, that is the caller's."""
        return site.depth + (site.is_wild and site.depth + 1 < len(self._frames))

    def located(self, crash: Crash, site: Site, is_fault: bool) -> Crash:
        """Add the function to a crash, and the instruction if one has caused it."""
        frames = [each for each, _ in self._frames[self.culprit(site) :]]
        call = frames[0].location.frames[-1]
        if not is_fault:  # `abort` and `raise` do not show who is to blame
            callers = (f for each in frames for f in reversed(each.location.frames))
            call = next((f for f in callers if not is_system(f.library)), call)
        found = self._code.locate(site.pc) if is_fault else None
        instruction = found[0].instruction(found[1]) if found else ""
        is_unknown = site.is_wild and self.culprit(site) == site.depth
        place = "" if is_unknown else frame_label(call, Display())
        return dataclasses.replace(crash, instruction=instruction, place=place)

    def _site(self, depth: int) -> Site:
        frame, (registers, _) = self._frames[depth]
        pc, near = registers[self._code.arch.pc] or 0, self._frames[depth : depth + _RAISING_DEPTH]
        in_libc = takewhile(lambda at: is_system(at.library), (f.location for f, _ in near))
        return Site(
            depth,
            pc,
            frame.sp,
            frame.cfa,
            is_raising=any(_RAISING.fullmatch(f.name) for at in in_libc for f in at.frames),
            is_wild=self._code.entry(pc) is None,
            is_off_stack=not any(0 <= frame.sp - at < len(data) for at, data in self._copy.stacks),
            saved_address=self._saved_address(self._frames[depth - 1][0].sp) if depth else None,
        )

    def _saved_address(self, signal_frame: int) -> int | None:
        """The fault address in a signal frame, or None if the thread has had no fault."""
        arch = self._code.arch
        address = self._word(signal_frame + arch.fault_address_at)
        if arch.page_fault is None:
            return address or None
        at, number = arch.page_fault
        return address if self._word(signal_frame + at) == number else None

    def _word(self, address: int) -> int:
        return int.from_bytes(self._read(address, WORD), "little")

    def _variables(self, index: int) -> list[list[Variable]]:
        _, (registers, interrupted) = self._frames[index]
        registers = known_registers(registers, interrupted, self._code.arch)
        located = self._code.locate((registers[self._code.arch.pc] or 1) - (not interrupted))
        return (
            located[0].variables(located[1], FrameState(registers, self._read)) if located else []
        )

    def _read(self, address: int, size: int) -> bytes:
        for start, content in (*self._copy.stacks, *self._copy.pointees):
            if 0 <= address - start < len(content):
                return content[address - start : address - start + size]
        is_sound = not self._copy.pointees and 0 < address < 1 << 63
        return self._memory.read_some(address, min(size, _LONGEST_FRAME)) if is_sound else b""


def _bare(variable: Variable) -> Variable:
    """The variable without the text that it points to, or the members of its structure."""
    value = variable.value
    return variable._replace(value="{...}" if value[:1] in "{@" else value.partition(' "')[0])


def _as_written(call: Frame, variables: Sequence[Variable]) -> tuple[Variable, ...]:
    if call.kind is not Kind.CYTHON:
        return tuple(variables)
    own = (each for each in variables if each.name.startswith(_CYTHON))
    return tuple(each._replace(name=each.name.removeprefix(_CYTHON)) for each in own)
