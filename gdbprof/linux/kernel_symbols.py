"""Name the frames of a kernel stack, by /proc/kallsyms."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterable

from gdbprof.linux import proc
from gdbprof.model.frames import Frame, Kind

LIBRARY = "[kernel]"
_FUNCTION = re.compile(rb"^([0-9a-f]+) [tTwW] (?!__pfx_|__cfi_)(\S+)", re.MULTILINE)
_INTERRUPT = re.compile(
    r"asm_sysvec_\w+|asm_common_interrupt|\w*apic_timer_interrupt"
    r"|el[01](?:[th]_64)?_irq|work_pending"  # aarch64's; the last is from before Linux 5.14
)
_SWITCHING = re.compile(
    r"_*(?:perf_\w+|(?:dynamic_|preempt_)?(?:schedule|cond_resched)(?:_irq|_common|_thunk)?"
    r"|(?:arm64_)?exit_to_user_mode\w*|do_notify_resume|(?:syscall|irqentry)_exit\w*)(?:\..*)?"
)


def are_readable() -> bool:
    """True if /proc/kallsyms shows addresses. Without permission, they all read as zero."""
    try:
        with open("/proc/kallsyms", "rb") as stream:
            return any(int(found[1], 16) for found in map(_FUNCTION.match, stream) if found)
    except OSError:
        return False


class KernelSymbols:
    def __init__(self) -> None:
        found = _FUNCTION.findall(proc.read_file("/proc/kallsyms"))
        self._names = {int(address, 16): name for address, name in reversed(found)}
        self._starts = sorted(self._names)

    def name(self, return_address: int) -> str:
        index = bisect.bisect_left(self._starts, return_address) - 1
        return self._names[self._starts[index]].decode() if index >= 0 else f"{return_address:#x}"


def frames_of(names: Iterable[str]) -> tuple[Frame, ...]:
    """Turn kernel function names, innermost first, into frames, root first.

    The interrupt and the switch by which the thread left its CPU are the sampler's doing, or the
    same for every sleep, and are left out.
    """
    kept = list(names)
    for index, name in enumerate(kept):
        if _INTERRUPT.fullmatch(name):
            del kept[: index + 1]
            break
    while kept and _SWITCHING.fullmatch(kept[0]):
        del kept[0]
    return tuple(Frame(Kind.NATIVE, name, library=LIBRARY) for name in reversed(kept))
