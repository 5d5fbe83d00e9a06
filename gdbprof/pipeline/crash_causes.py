"""Find the signal with which a crash began, and say what caused it.

The signal that ends a process is often not the first. A handler such as faulthandler's raises it
again, and the kernel sends another if it finds no room on the stack for the handler. An earlier
signal counts as the first only if the stack still shows the place at which it came.
"""

from __future__ import annotations

import signal
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from gdbprof.model.dumps import Crash, signal_name
from gdbprof.model.snapshots import Fatal, Handled

_SI_USER, _SI_QUEUE, _SI_TKILL = 0, -1, -6
_SI_KERNEL = 0x80  # the signal has no address, as after a general protection fault
_WITH_ADDRESS = (signal.SIGSEGV, signal.SIGBUS)
_CRASHING = (*_WITH_ADDRESS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)
_CAUSES: dict[tuple[int, int | None], str] = {
    (signal.SIGSEGV, 1): "nothing is mapped there",
    (signal.SIGSEGV, 2): "that access is not permitted there",
    (signal.SIGBUS, 1): "it is misaligned",
    (signal.SIGBUS, 2): "a mapped file has been cut short, or its disk is full",
    (signal.SIGFPE, 1): "an integer was divided by zero",
    (signal.SIGSYS, 1): "a seccomp filter forbids its system call",
}
_OVERFLOW = "the stack has overflowed"
_NEAR_STACK = 64 << 10  # bytes
_RESTART = 4  # bytes by which the kernel moves the program counter to repeat a system call


class Site(NamedTuple):
    """A native frame that a signal has interrupted. The innermost frame always is one."""

    depth: int  # frames from the leaf
    pc: int
    sp: int
    cfa: int  # equals `sp` if the frame's extent is not known
    is_raising: bool = False  # the thread is sending a signal there, as in `raise` or `abort`
    is_wild: bool = False  # there is no code at `pc`
    is_off_stack: bool = False  # nothing could be read at `sp`
    saved_address: int | None = None  # of a fault, from the frame made for the signal's handler


class Origin(NamedTuple):
    """The signal with which a crash began."""

    signal: int
    code: int | None  # this and the address are as in `Fatal`
    address: int | None
    site: Site | None  # None if the native stack does not reach it

    @property
    def is_fault(self) -> bool:
        """True if an instruction caused the signal, and it was not sent."""
        is_sent = self.code is not None and self.code <= 0
        return not (is_sent or self.signal == signal.SIGABRT or self._is_raised)

    @property
    def _is_raised(self) -> bool:
        return self.code is None and self.site is not None and self.site.is_raising


def find_origin(fatal: Fatal, sites: Sequence[Site], is_whole: bool) -> Origin:
    """Find the signal with which the crash began.

    `sites` are those of the thread `fatal.tid`, leaf first. `is_whole` is True if its native stack
    was unwound to the end.
    """
    last = Origin(fatal.signal, fatal.code, fatal.address, next(iter(sites), None))
    if last.site and last.site.depth:
        last = last._replace(site=None)
    if fatal.handled is None:
        return _in_core(fatal, sites) or last
    if proven := proven_origin(fatal, sites):
        return proven
    own = [each for each in fatal.handled if each.tid == fatal.tid]
    if own and last.site and last.site.is_raising and _is_abort_of_first_process(fatal, own[-1]):
        return Origin(own[-1].signal, own[-1].code, own[-1].address, last.site)
    same = [each for each in own if each.signal == fatal.signal and not _is_own(fatal, each)]
    if same and not is_whole and _may_be_repeated(fatal):
        return Origin(same[-1].signal, same[-1].code, same[-1].address, None)
    return last


def proven_origin(fatal: Fatal, sites: Sequence[Site]) -> Origin | None:
    """The outermost handled signal whose place is still on the stack of the thread `fatal.tid`."""
    kinds = (*_CRASHING, fatal.signal)  # a program may well handle the others and go on
    own = [each for each in fatal.handled or () if each.tid == fatal.tid and each.signal in kinds]
    for site in reversed(sites):
        there = [each for each in own if each.sp == site.sp and abs(each.pc - site.pc) <= _RESTART]
        if there and (site.depth or _may_be_repeated(fatal)):
            first = next((each for each in there[::-1] if not _is_own(fatal, each)), there[-1])
            return Origin(first.signal, first.code, first.address, site)
    return None


def may_be_from_another_thread(fatal: Fatal) -> bool:
    """True if the process sent the signal to itself as a whole, so any thread could receive it."""
    return _is_own(fatal, fatal) and fatal.code != _SI_TKILL


def describe(fatal: Fatal, origin: Origin) -> Crash:
    """Describe a crash, except for its instruction and its function."""
    number, code, address, site = origin
    if not origin.is_fault or number not in _WITH_ADDRESS or code == _SI_KERNEL:
        address = None
    cause = _CAUSES.get((number, code), "")
    if code in (_SI_USER, _SI_QUEUE, _SI_TKILL) and origin.address != fatal.pid:
        sender = f"by process {origin.address}" if origin.address else "from outside its container"
        cause = f"sent {sender}"
    elif site and origin.is_fault and site.is_wild:
        cause = "it has jumped to where no code is"
    elif site and origin.is_fault and number == signal.SIGSEGV and _has_overflowed(site, address):
        cause = _OVERFLOW
    if number != fatal.signal:
        cause += "; " * bool(cause) + f"the process then died of {signal_name(fatal.signal)}"
    return Crash(fatal.pid, fatal.tid, number, cause, address)


def _has_overflowed(site: Site, address: int | None) -> bool:
    """True if the fault lies in the frame's own extent or just below it, as only overflows do."""
    if address is None:
        return site.is_off_stack
    end = site.cfa if site.cfa > site.sp else site.sp + _NEAR_STACK * site.is_off_stack
    return site.sp - _NEAR_STACK < address < end


def _is_own(fatal: Fatal, each: Fatal | Handled) -> bool:
    """True if the process sent the signal to itself."""
    return each.code is not None and each.code <= 0 and each.address == fatal.pid


def _may_be_repeated(fatal: Fatal) -> bool:
    return _is_own(fatal, fatal) or (fatal.signal, fatal.code) == (signal.SIGSEGV, _SI_KERNEL)


def _is_abort_of_first_process(fatal: Fatal, latest: Handled) -> bool:
    """A container's first process discards SIGABRT, so `abort` goes on to a fault."""
    is_fault = fatal.code is not None and fatal.code > 0
    return is_fault and latest.signal == signal.SIGABRT and _is_own(fatal, latest)


def _in_core(fatal: Fatal, sites: Sequence[Site]) -> Origin | None:
    """A core has only the last signal. If a handler has raised that, its frame shows the first."""
    if not _is_own(fatal, fatal) or fatal.signal not in _CRASHING:
        return None
    found = None
    for inner, outer in pairwise(sites):
        # `abort` in the handler of some other signal is a crash of its own.
        if not inner.is_raising or (fatal.signal == signal.SIGABRT and not outer.is_raising):
            break
        found = outer
    if found is None:
        return None
    # It was sent, and was no fault.
    if fatal.signal in _WITH_ADDRESS and found.saved_address is None:
        return Origin(fatal.signal, fatal.code, fatal.address, found)
    return Origin(fatal.signal, None, found.saved_address, found)
