"""What a thread's registers tell beyond its stack: C variables, and where it faulted."""

from __future__ import annotations

import signal
from collections.abc import Sequence

from gdbprof.analysis.display import Display, frame_label
from gdbprof.analysis.origins import is_system
from gdbprof.gdb.stub import FrameState
from gdbprof.model.dumps import Crash
from gdbprof.model.frames import Frame, Kind, NativeStack
from gdbprof.model.memory import WORD, Memory
from gdbprof.model.snapshots import Fatal, Snapshot, Variable
from gdbprof.stacks.unwind import frame_states
from gdbprof.symbols.address_space import AddressSpace

MAX_FRAMES = 60  # the innermost of a thread that get their variables
_CYTHON = "__pyx_v_"
_CAUSES: dict[tuple[int, int | None], str] = {
    (signal.SIGSEGV, 1): "nothing is mapped there",
    (signal.SIGSEGV, 2): "that access is not permitted there",
    (signal.SIGBUS, 1): "it is misaligned",
    (signal.SIGBUS, 2): "a mapped file has been cut short, or its disk is full",
    (signal.SIGFPE, 1): "an integer was divided by zero",
}
_FAULTS = (signal.SIGSEGV, signal.SIGBUS)
_SI_KERNEL = 0x80  # a general protection fault, which has no address
_NEAR_STACK = 64 << 10  # bytes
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
        """For each frame of the merged stack. With `only`, just that frame's bare arguments."""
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
    def faulting(self) -> int:
        """The frame that got the signal. A handler, such as faulthandler's, may raise it again."""
        interrupted = [n for n, (_, (_, is_so)) in enumerate(self._frames) if is_so]
        return interrupted[-1] if interrupted else 0

    def crash(self, fatal: Fatal) -> Crash:
        number, code, index = fatal.signal, fatal.code, self.faulting
        address = fatal.address if code and 0 < code < _SI_KERNEL and number in _FAULTS else None
        cause = _CAUSES.get((number, code), "")
        if index and number in _FAULTS:
            at = self._frames[index - 1][0].sp + self._code.arch.fault_address_at
            address, cause = int.from_bytes(self._read(at, WORD), "little"), ""
        elif code is not None and code <= 0 and fatal.address != fatal.pid and not index:
            cause = f"sent by process {fatal.address}" if fatal.address else ""
        if not self._frames:
            return Crash(
                fatal.pid, fatal.tid, number, cause or "it has jumped to where no code is", address
            )
        frame, (registers, _) = self._frames[index]
        if address is not None and abs(address - frame.sp) < _NEAR_STACK:
            cause = "the stack has overflowed"
        located = self._code.locate(registers[self._code.arch.pc] or 0)
        is_fault = bool(index or code is None or code > 0) and number != signal.SIGABRT
        instruction = located[0].instruction(located[1]) if located and is_fault else ""
        callers = (f for each, _ in self._frames[index:] for f in reversed(each.location.frames))
        site = frame.location.frames[-1]
        if not is_fault:  # `abort` and `raise` say nothing
            site = next((f for f in callers if not is_system(f.library)), site)
        return Crash(
            fatal.pid, fatal.tid, number, cause, address, instruction, frame_label(site, Display())
        )

    def _variables(self, index: int) -> list[list[Variable]]:
        _, (registers, interrupted) = self._frames[index]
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
    """Without the text that a pointer leads to, or the members of a structure."""
    value = variable.value
    return variable._replace(value="{...}" if value[:1] in "{@" else value.partition(' "')[0])


def _as_written(call: Frame, variables: Sequence[Variable]) -> tuple[Variable, ...]:
    if call.kind is not Kind.CYTHON:
        return tuple(variables)
    own = (each for each in variables if each.name.startswith(_CYTHON))
    return tuple(each._replace(name=each.name.removeprefix(_CYTHON)) for each in own)
