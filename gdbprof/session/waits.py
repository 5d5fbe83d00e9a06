"""Say what each thread of a dump waits for, and who holds it."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gdbprof.analysis.deadlocks import Waiter, WaitGraph
from gdbprof.analysis.origins import is_system
from gdbprof.arch import host_architecture
from gdbprof.linux import calls, proc
from gdbprof.linux.descriptors import Descriptors
from gdbprof.linux.memory import live_memory
from gdbprof.linux.threads import LiveThread
from gdbprof.model.dumps import ThreadDump
from gdbprof.model.log import ignored
from gdbprof.model.samples import Gil, State, redacted
from gdbprof.model.waits import AROUND_FUTEX, Awaited, Blockage, Holder, Wait

MAX_PEERS = 50  # processes outside the dump whose waits are followed
HELD_BY = ", held by"
_MUTEX = re.compile(r"pthread_mutex_\w*lock|lll_(?:clock)?lock_wait|futex_lock_pi")
_RWLOCK = re.compile(r"pthread_rwlock_\w*(rd|wr)lock")
_IMPORTING = re.compile(r"_PyImport_AcquireLock|_imp_acquire_lock")
_SIGNALS = {
    "futures": "for futures",
    "Queue.get": "for an item in {}",
    "Queue.put": "for room in {}",
    "Queue.join": "for the work in {} to be done",
    "SimpleQueue": "for an item in {}",
}
_LEAF_FRAMES = 12


class Seen(NamedTuple):
    dump: ThreadDump
    blockage: Blockage

    @property
    def who(self) -> Holder:
        return Holder(self.dump.thread.process.pid, self.dump.thread.tid)


def wait_graph(
    seen: Sequence[Seen], variable_at: Callable[[int, int], str], is_local: bool, redact: bool
) -> WaitGraph:
    """`variable_at` gives the symbol at an address of a process."""
    descriptors, by_process = Descriptors(is_local), dict[int, list[Seen]]()
    for each in seen:
        by_process.setdefault(each.who.pid, []).append(each)
    waiters: dict[Holder, Waiter] = {}
    for threads in by_process.values():
        process = _Process(threads, descriptors, variable_at, is_local)
        waiters |= {
            each.who: Waiter(each.dump.thread.name, process.wait_of(each)) for each in threads
        }
    commands = {pid: threads[0].dump.thread.process.command for pid, threads in by_process.items()}
    pending = [h.pid for each in waiters.values() if each.wait for h in each.wait.holders]
    while pending and len(commands) < len(by_process) + MAX_PEERS:
        if (pid := pending.pop(0)) not in commands:
            commands[pid] = ""
            with ignored(OSError):
                commands[pid] = redacted(proc.command(pid)) if redact else proc.command(pid)
                waiters |= (peers := dict(_from_outside(pid, descriptors)))
                pending += [
                    h.pid for each in peers.values() if each.wait for h in each.wait.holders
                ]
    return WaitGraph(waiters, commands)


class _Process:
    def __init__(
        self,
        threads: Sequence[Seen],
        descriptors: Descriptors,
        variable_at: Callable[[int, int], str],
        is_local: bool,
    ) -> None:
        self._threads, self._descriptors, self._variable_at = threads, descriptors, variable_at
        self._is_local, self._pid = is_local, threads[0].who.pid
        self._by_pointer = {each.blockage.pointer: each.who for each in threads}
        self._gil = tuple(each.who for each in threads if each.dump.status.gil is Gil.HELD)
        self._claims: dict[int, list[Holder]] = {}
        for each in threads:
            for address in set(each.blockage.claims):
                self._claims.setdefault(address, []).append(each.who)

    def wait_of(self, each: Seen) -> Wait | None:
        status, blockage = each.dump.status, each.blockage
        names = " ".join(frame.name for frame in each.dump.stack[-_LEAF_FRAMES:] if frame.library)
        # A waiter wakes every 5 ms to ask again.
        if status.gil is Gil.WAITING or (status.gil is Gil.NEITHER and "take_gil" in names):
            return Wait("GIL", "GIL", "for the GIL", HELD_BY, self._gil * (len(self._gil) == 1))
        if status.state is State.RUNNING:
            return None
        if blockage.awaited:
            wait: Wait | None = self._python(each, blockage.awaited)
        elif blockage.around_futex:
            wait = self._native(each, names)
        elif status.syscall in calls.SLEEPS:
            wait = Wait("time", "", "for time to pass")
        else:
            wait = self._descriptors.wait_of(self._pid, status.syscall, blockage)
        if status.state is State.UNINTERRUPTIBLE and self._is_local:
            stack = _kernel_stack(each.who)
            wait = wait or Wait("kernel", "".join(stack[:1]), "in the kernel")
            wait = dataclasses.replace(wait, kernel_stack=stack)
        return wait and dataclasses.replace(wait, has_timeout=blockage.has_timeout)

    def _python(self, each: Seen, awaited: Awaited) -> Wait:
        kind, name, address, owner, method = awaited
        what = (
            f"{kind} `{name}`"
            if name
            else f"{'an' if kind[0] in 'EiR' else 'a'} {kind} at {address:#x}"
        )
        what = f"the {kind} inside `{name}`" if method == "inside" else what
        holders = (self._by_pointer[owner],) if owner and owner in self._by_pointer else ()
        claims = tuple(self._claims.get(address, ()))
        if kind in ("Thread", "threads"):
            alone = (
                "for the other threads to end" if kind == "threads" else f"for the end of {what}"
            )
            return Wait("Thread", name, "for the end" if holders else alone, " of", holders)
        if kind == "Future":
            return Wait(kind, name, f"for {what}", ", which is being run by", claims)
        if kind == "import lock":
            return Wait(kind, name, f"for the import of `{name}`", ", begun by", holders)
        if kind not in ("Lock", "RLock"):
            text = _SIGNALS.get(f"{kind}.{method}") or _SIGNALS.get(kind, "for {}")
            return Wait(kind, name, text.replace("{}", what))
        wait = Wait(kind, name or f"{address:#x}", f"for {what}", HELD_BY, holders)
        if kind == "Lock" and len(claims) == 1:
            return dataclasses.replace(wait, holders=claims, is_inferred=True)
        if owner and not holders and all(self._by_pointer):
            return self._abandoned(wait)
        if kind == "Lock" and not claims and len(self._threads) == 1 and self._is_forked():
            return dataclasses.replace(self._abandoned(wait), is_inferred=True)
        return wait

    def _native(self, each: Seen, names: str) -> Wait | None:
        """glibc's mutex has its owner 8 bytes in, and its rwlock has its writer 24 bytes in."""
        around, (futex, _, value, *_) = each.blockage.around_futex, each.blockage.arguments
        if _IMPORTING.search(names):
            return Wait("import lock", "", "for the import lock")
        stack = [frame for frame in each.dump.stack if frame.library]
        while stack and is_system(stack[-1].library):
            stack.pop()
        in_libc = " ".join(f.name for f in [f for f in each.dump.stack if f.library][len(stack) :])
        rwlock = _RWLOCK.search(in_libc)
        if not (futex and len(around) == 3 * AROUND_FUTEX and (rwlock or _MUTEX.search(in_libc))):
            symbol = self._variable_at(self._pid, futex) if futex else ""
            return Wait("futex", symbol, f"on `{symbol}`") if symbol else None
        into = 0 if not rwlock else 12 if rwlock[1] == "wr" and value == 3 else 8
        (owner,) = struct.unpack_from("<i", around, AROUND_FUTEX - into + (24 if rwlock else 8))
        kind, symbol = "rwlock" if rwlock else "mutex", self._variable_at(self._pid, futex - into)
        text = f"for {kind} `{symbol}`" if symbol else f"for a {kind} at {futex - into:#x}"
        wait = Wait(kind, symbol or f"{futex - into:#x}", text, HELD_BY)
        if rwlock and not owner:
            return dataclasses.replace(wait, text=f"{text}, held by readers")
        if (
            owner <= 0
            or "ld-musl" in each.dump.stack[-1].library
            or "lll_lock_wait_private" in in_libc
        ):
            return wait
        if holders := tuple(t.who for t in self._threads if self._inner_id(t.who.tid) == owner):
            return dataclasses.replace(wait, holders=holders)
        return self._foreign_owner(wait, each, owner)

    def _foreign_owner(self, wait: Wait, each: Seen, owner: int) -> Wait:
        """The thread that made a fork has a new id, and a shared mutex may be another process's."""
        is_private = bool((each.blockage.arguments[1] or 0) & 128)
        is_first = each.who.tid == self._pid
        if is_private and self._is_local and (is_first or not self._is_forked()):
            return self._abandoned(wait)
        return dataclasses.replace(
            wait, text=f"{wait.text}, held by thread {owner}, which is not here"
        )

    def _abandoned(self, wait: Wait) -> Wait:
        when = ", which was held at the fork" if self._is_forked() else ", held"
        text = f"{wait.text}{when} by a thread that is gone"
        return dataclasses.replace(wait, text=text, is_abandoned=True)

    def _is_forked(self) -> bool:
        with ignored(OSError):
            return self._is_local and proc.stat(self._pid).has_not_execed
        return False

    def _inner_id(self, tid: int) -> int:
        with ignored(OSError):
            return proc.inner_id(tid) if self._is_local else tid
        return tid


def _kernel_stack(who: Holder) -> tuple[str, ...]:
    """Without CAP_SYS_ADMIN there is only the innermost function."""
    with ignored(OSError), contextlib.closing(LiveThread(who.pid, who.tid)) as thread:
        return tuple(thread.kernel_stack())
    with ignored(OSError):
        name = proc.read_file(f"/proc/{who.pid}/task/{who.tid}/wchan").decode(errors="replace")
        return (name,) if name != "0" else ()
    return ()


def _from_outside(pid: int, descriptors: Descriptors) -> Iterator[tuple[Holder, Waiter]]:
    """The threads of a process that is not in the dump, by their system calls alone."""
    for tid in proc.threads(pid):
        name, wait = "", None
        with ignored(OSError, ValueError), contextlib.closing(LiveThread(pid, tid)) as thread:
            name = thread.stat().name
            if line := thread.sleep_line():
                number, *arguments, _, _ = (int(word, 0) for word in line.split())
                call = host_architecture().syscall_name(number)
                blockage = calls.blockage_of(call, arguments, None, live_memory(tid))
                wait = descriptors.wait_of(pid, call, blockage)
        yield Holder(pid, tid), Waiter(name, wait)
