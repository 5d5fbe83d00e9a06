"""The perf events on a target's threads, within the limit on locked memory."""

from __future__ import annotations

import errno
import logging
from collections import OrderedDict
from typing import NamedTuple

from gdbprof.arch import Architecture
from gdbprof.linux.kernel_symbols import KernelSymbols, frames_of
from gdbprof.linux.perf import Switch, SwitchEvent
from gdbprof.linux.threads import LiveThread
from gdbprof.model.frames import Frame
from gdbprof.model.log import ignored, log_ignored
from gdbprof.model.samples import State
from gdbprof.model.snapshots import ThreadContext
from gdbprof.targets.live import LiveProcess

MAX_EVENTS = 1024
_LIMITS = (errno.EPERM, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOSPC)
_log = logging.getLogger(__name__)


class _Open(NamedTuple):
    event: SwitchEvent
    program: int  # an exec may take the event away


class PerfEvents:
    """A thread gets an event when it is first seen to run. The least recently used is evicted."""

    def __init__(self, arch: Architecture, with_kernel: bool) -> None:
        self._arch = arch
        self._symbols = KernelSymbols() if with_kernel else None
        self._open: OrderedDict[LiveThread, _Open] = OrderedDict()
        self._limit = MAX_EVENTS
        # Opening an event takes milliseconds while the machine has no other, so keep one open.
        self._first = SwitchEvent(0, arch)

    def watch(self, process: LiveProcess, thread: LiveThread) -> bool:
        """Open a thread's event.

        False if that fails; ProcessLookupError if the thread is ending.
        """
        found = self._open.get(thread)
        if found and found.program == process.program:
            self._open.move_to_end(thread)
            return True
        self.close(thread)
        for _ in range(2):
            while self._open and len(self._open) >= self._limit:
                self.close(next(iter(self._open)))
            try:
                event = SwitchEvent(thread.tid, self._arch, self._symbols is not None)
            except ProcessLookupError:
                raise
            except OSError as error:
                log_ignored(error)
                if error.errno not in _LIMITS or not self._open:
                    return False
                self._limit = len(self._open)
                _log.info("there is room for %d perf events: %s", self._limit, error.strerror)
            else:
                self._open[thread] = _Open(event, process.program)
                return True
        return False

    def close(self, thread: LiveThread) -> None:
        self._open.pop(thread, None)

    def event_of(self, thread: LiveThread) -> SwitchEvent | None:
        found = self._open.get(thread)
        return found.event if found else None

    def kernel_frames(self, thread: LiveThread, switch: Switch | None) -> tuple[Frame, ...]:
        """The kernel's frames, if they were asked for. Without a switch, the thread must sleep."""
        if self._symbols and switch:
            return frames_of(map(self._symbols.name, switch.kernel))
        if self._symbols:
            with ignored(PermissionError, FileNotFoundError):
                return frames_of(thread.kernel_stack())
        return ()


def context_at_switch(process: LiveProcess, thread: LiveThread, switch: Switch) -> ThreadContext:
    arch, pointer = process.arch, thread.thread_pointer
    registers = tuple(map(switch.registers.__getitem__, arch.registers))
    number = arch.perf_syscall(switch.registers, process.memory.behind)
    if number is not None:
        return arch.context(State.RUNNING, registers, number, pointer, thread.stack_range)
    # Whatever the call, an argument that lies inside the GIL shows a wait for it.
    futex = registers[arch.syscall_arguments[0]]
    return ThreadContext(State.RUNNING, registers, "", futex, pointer, thread.stack_range)
