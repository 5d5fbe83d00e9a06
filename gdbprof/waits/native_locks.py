"""Tell what compiled code waits for on a futex: a mutex, a thread's end or an initialisation.

A mutex and a joined thread leave a thread's id in memory. A C++ static's guard and `call_once`
record no owner, so the thread that runs the initialiser is inferred from the other stacks.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from dataclasses import replace

from gdbprof.model.frames import Frame
from gdbprof.model.waits import AROUND_FUTEX, Holder, Wait
from gdbprof.waits.graph import Waiter
from gdbprof.waits.process import HELD_BY, DumpedProcess, Seen

_C_LIBRARY = re.compile(r"(?:.*/)?(?:libc|libpthread|ld)[-.][^/]*$")
_MUTEX = re.compile(r"pthread_mutex_\w*lock|lll_(?:clock)?lock_wait|futex_lock_pi")
_READER_WAITS = 4  # glibc's PTHREAD_RWLOCK_RWAITING
_RWLOCK = re.compile(r"pthread_rwlock_\w*(rd|wr)lock")
_JOIN = re.compile(r"pthread_\w*join")
_IMPORTING = re.compile(r"_PyImport_AcquireLock|_imp_acquire_lock")
_GUARD = "__cxa_guard_acquire"
_ONCE = re.compile(r"pthread_once")
_DESCRIPTOR = 4096  # bytes after a thread pointer, which hold the C library's record of the thread
_PLAIN_WAIT, _ONCE_STATE, _IN_PROGRESS = 128, 3, 1  # FUTEX_WAIT_PRIVATE, and glibc's pthread_once_t
_LEAF_FRAMES = 12
_FROM_STACK = "That {holder} runs the initialiser is inferred from its stack."
_ELSEWHERE = "it may be the one that runs the initialiser"


def native_waiter(process: DumpedProcess, each: Seen) -> Waiter:
    name, frames = each.dump.thread.name, each.native
    futex = each.blockage.arguments[0] or 0
    in_libc = " ".join(frame.name for frame in frames[_libc_start(frames) :])
    if any(_IMPORTING.search(frame.name) for frame in frames[-_LEAF_FRAMES:]):
        return Waiter(name, Wait("import lock", "", "for the import lock"))
    if wait := _for_join(process, each, in_libc) or _for_mutex(process, each, in_libc):
        return Waiter(name, wait)
    if waiter := _for_guard(process, each) or _for_once(process, each, in_libc):
        return waiter
    symbol = process.variable_at(futex) if futex else ""
    return Waiter(name, Wait("futex", symbol, f"on `{symbol}`") if symbol else None)


def _libc_start(frames: Sequence[Frame]) -> int:
    """The index at which the innermost frames of the C library begin."""
    start = len(frames)
    while start and _C_LIBRARY.match(frames[start - 1].library):
        start -= 1
    return start


def _for_join(process: DumpedProcess, each: Seen, in_libc: str) -> Wait | None:
    """Detect a join: the futex is in the joined thread's descriptor. In glibc it holds the tid."""
    futex, _, value, *_ = each.blockage.arguments
    for inner, other in process.by_inner_id.items():
        is_its = other is not each and 0 < (futex or 0) - other.blockage.pointer < _DESCRIPTOR
        if is_its and ((value or 0) & 0xFFFFFFFF == inner or _JOIN.search(in_libc)):
            return Wait("Thread", other.dump.thread.name, "for the end", " of", (other.who,))
    return None


def _for_mutex(process: DumpedProcess, each: Seen, in_libc: str) -> Wait | None:
    """glibc's mutex has its owner 8 bytes in, and its rwlock has its writer 24 bytes in."""
    around, (futex, _, value, *_) = each.blockage.around_futex, each.blockage.arguments
    rwlock = _RWLOCK.search(in_libc)
    if not (futex and len(around) == 3 * AROUND_FUTEX and (rwlock or _MUTEX.search(in_libc))):
        return None
    # On musl, all waiters sleep on the first word. So does a glibc reader that yields to writers.
    is_musl = "ld-musl" in each.native[-1].library
    if not rwlock or is_musl or (rwlock[1] == "rd" and (value or 0) & _READER_WAITS):
        into = 0
    else:
        into = 12 if rwlock[1] == "wr" and value == 3 else 8
    (owner,) = struct.unpack_from("<i", around, AROUND_FUTEX - into + (24 if rwlock else 8))
    kind, symbol = "rwlock" if rwlock else "mutex", process.variable_at(futex - into)
    text = f"for {kind} `{symbol}`" if symbol else f"for a {kind} at {futex - into:#x}"
    wait = Wait(kind, symbol or f"{futex - into:#x}", text, HELD_BY)
    if rwlock and not (owner or is_musl):
        return replace(wait, text=f"{text}, held by readers")
    if owner <= 0 or is_musl or "lll_lock_wait_private" in in_libc:
        return wait
    if owner in process.by_inner_id:
        return replace(wait, holders=(process.by_inner_id[owner].who,))
    # The thread that made a fork has a new id, and a shared mutex may be another process's.
    is_first = each.who.tid == process.pid
    if each.blockage.is_private_futex and process.is_local and (is_first or not process.is_forked):
        return process.abandoned(wait)
    return replace(wait, text=f"{text}, held by thread {owner}, which is not here")


def _for_guard(process: DumpedProcess, each: Seen) -> Waiter | None:
    """The initialiser runs in the function that has the static, which is the guard's caller.

    That function may have been inlined into others, so any thread in its library could be the one.
    """
    frames = each.native
    at = next((n for n, f in enumerate(frames[-_LEAF_FRAMES:]) if f.name.endswith(_GUARD)), None)
    if at is None or (at := at + max(0, len(frames) - _LEAF_FRAMES)) == 0:
        return None
    caller = frames[at - 1]
    others = _not_waiting_with(process, each)
    inside = [t for t in others if any(_is_same(frame, caller) for frame in t.native)]
    near = {t.who for t in others if any(f.library == caller.library for f in t.native)}
    text = f"for a static variable of `{caller.name}`"
    wait = Wait("static guard", caller.name, text, ", which is being initialised by")
    return _initialised_by(each, wait, inside, process.cut_stacks | near)


def _for_once(process: DumpedProcess, each: Seen, in_libc: str) -> Waiter | None:
    """Detect a wait in `call_once`. One libc function both waits and calls the initialiser."""
    futex, operation, value, *_ = (word or 0 for word in each.blockage.arguments)
    frames = each.native
    own = [frame for frame in frames[_libc_start(frames) :] if not frame.inlined]
    if not own or operation & 0xFFFFFFFF != _PLAIN_WAIT:
        return None
    is_named = bool(_ONCE.search(in_libc))
    once = [f for f in own if _ONCE.search(f.name)] if is_named else own[-1:]
    inside = [
        other
        for other in _not_waiting_with(process, each)
        for stack in [other.native]
        if any(_is_same(a, b) for a in stack[: _libc_start(stack)] for b in once)
    ]
    if not (is_named or (inside and value & _ONCE_STATE == _IN_PROGRESS)):
        return None
    symbol = process.variable_at(futex)
    text = f"for the `call_once` of `{symbol}`" if symbol else f"for a `call_once` at {futex:#x}"
    wait = Wait("call_once", symbol or f"{futex:#x}", text, ", which is being run by")
    return _initialised_by(each, wait, inside, process.cut_stacks)


def _not_waiting_with(process: DumpedProcess, each: Seen) -> list[Seen]:
    futex = each.blockage.arguments[:1]
    return [
        other
        for other in process.threads
        if not (other.blockage.around_futex and other.blockage.arguments[:1] == futex)
    ]


def _is_same(one: Frame, other: Frame) -> bool:
    return (one.name, one.library) == (other.name, other.library)


def _initialised_by(
    each: Seen, wait: Wait, inside: Sequence[Seen], unsure: frozenset[Holder]
) -> Waiter:
    holders = tuple(other.who for other in inside)
    return Waiter(
        each.dump.thread.name,
        replace(wait, holders=holders, is_inferred=bool(holders)),
        inference=_FROM_STACK,
        outsiders=unsure if holders else frozenset(),
        outsiders_may=_ELSEWHERE,
    )
