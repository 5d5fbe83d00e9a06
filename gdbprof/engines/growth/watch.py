"""Take the samples of `record --memory`, between the ticks.

There are three ways to get a stack, and each covers what the one before it misses:

1. A sampled page fault springs a trap, which captures the thread at that very fault.
2. The resident size is polled. When it has risen by more than sampled faults explain, a trap is
   sprung for a thread that has faulted. This sees huge pages, and needs no perf events.
3. Growth that is still unexplained at a tick is charged to a stack of that tick. This needs no C.

Each stack is true of the moment at which it was copied. Its `Timing` says whether that is proven to
be the moment of the fault.
"""

from __future__ import annotations

import logging
import math
import mmap
import random
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gdbprof.engines.capture.traps import Catch
from gdbprof.engines.growth.budget import Budget
from gdbprof.engines.growth.process import GrowingProcess
from gdbprof.engines.growth.thread import TrappedThread
from gdbprof.engines.growth.trapper import Trapper
from gdbprof.engines.probe.resident import ResidentMeter
from gdbprof.engines.sampler import Sampler
from gdbprof.linux import resident
from gdbprof.model.frames import Reason
from gdbprof.model.growth import Page, Timing, Touch
from gdbprof.model.log import ignored, log_ignored
from gdbprof.model.samples import State
from gdbprof.model.snapshots import Event, Snapshot, Touched
from gdbprof.targets.reader import TargetReader, ThreadCopy

# Seconds between polls: without fault events, with them, and after `_WHILE` seconds of no change.
_QUICK, _USUAL, _SLOW, _WHILE = 0.0004, 0.001, 0.005, 2.0
_POLL_SHARE = 0.05  # of the time, which polls may take when there are many processes
_OVERHEAD = 0.00003  # seconds that a sample costs its thread beyond the capture: two switches
_LATE = 0.0003  # seconds after a fault, from which an unproven stack says nothing about it
_SETTLING = 0.00025  # seconds after a capture, from which it shows whether the growth went on
_BATCH = 0.02  # seconds between readings of a process's mappings, which decoding needs
_UNEXPLAINED = 1 << 20  # bytes of growth that may pass between two sampled faults unnoticed
_ALL_THREADS = 8  # up to this many, each thread of a process has events before it has faulted
_NEGLECT = 0.25  # seconds without a touch, after which the stacks of ticks are used
_USER_ADDRESS = (1 << 56) - 1  # without the tag that aarch64 allows in the top byte
# A thread that is in another system call is not touching memory. The empty name is for none.
_FILLING_CALLS = ("", "read", "readv", "pread64", "recvfrom", "recvmsg", "madvise", "mlock")
_log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Caught:
    """A copy that waits to be decoded."""

    thread: TrappedThread
    copy: ThreadCopy
    touch: Touch
    is_settled: bool  # its timing is final


class GrowthWatch:
    def __init__(
        self, sampler: Sampler, meter: ResidentMeter, epoch: float, trapper: Trapper | None
    ) -> None:
        self._sampler, self._meter, self._epoch, self._trapper = sampler, meter, epoch, trapper
        self._budget = Budget(time.monotonic())
        self._processes: dict[int, GrowingProcess] = {}
        self._closing: list[GrowingProcess] = []
        self._caught: list[_Caught] = []
        self._touched_at: dict[int, float] = {}  # by pid
        self._next_batch = 0.0
        self.unsent = 0  # touches since the last call of `with_touches`
        self.due = math.inf  # when `poll` should next be called

    def update(self, readers: Iterable[TargetReader]) -> None:
        """Follow these processes and no others. Call it whenever their threads may have changed."""
        wanted, now = {reader.target.pid: reader for reader in readers}, time.monotonic()
        for pid, each in list(self._processes.items()):
            if wanted.get(pid) is not each.reader or each.program != each.process.program:
                self._drop(each)
        self._closing = [each for each in self._closing if not self._close(each)]
        if self._trapper:
            self._trapper.drop_ended()
        for pid, reader in wanted.items():
            try:
                if pid not in self._processes:
                    each = GrowingProcess(reader, self._meter, self._epoch, self._sampler.tell)
                    self._processes[pid] = each
                    each.begin()
                    self._touched_at[pid] = now
                self._trap_threads(self._processes[pid], now)
            except OSError as error:
                log_ignored(error)
        self.due = min(self.due, now + _SLOW) if self._processes else math.inf

    def poll(self) -> None:
        now, trapper = time.monotonic(), self._trapper
        if now < self.due:
            return
        try:
            if trapper:
                self._collect(trapper, now)
            began = time.thread_time()
            for each in list(self._processes.values()):
                try:
                    each.poll(time.monotonic())
                except OSError as error:  # `update` adds it again if only one thread has ended
                    log_ignored(error)
                    self._drop(each)
            cost = time.thread_time() - began
            self._settle()
            for each in self._processes.values() if trapper else ():
                self._spring_if_due(each, now)
            if now >= self._next_batch:
                self._decode()
        except Exception:
            _log.exception("sampling the growth of memory failed")
            cost, self._caught = _SLOW, []
        is_quiet = all(each.changed_at < now - _WHILE for each in self._processes.values())
        gap = _SLOW if is_quiet or not trapper else _USUAL if trapper.faults else _QUICK
        self.due = time.monotonic() + max(
            gap * random.uniform(0.5, 1.5), min(cost / _POLL_SHARE, 0.1)
        )

    def finish(self) -> None:
        if self._trapper:
            self._collect(self._trapper, time.monotonic())
        for each in self._processes.values():
            with ignored(OSError):
                each.finish()
        self._settle(is_last=True)
        self._decode()
        self.update([])

    def with_touches(self, events: list[Event]) -> list[Event]:
        """Add a touch to a tick's events for each process whose growth no trap has caught."""
        self.unsent = 0
        now, by_pid = time.monotonic(), dict[int, dict[int, int]]()
        for index, event in enumerate(events):
            if isinstance(event, Snapshot) and event.was_copied:
                by_pid.setdefault(event.pid, {})[event.tid] = index
        added: dict[int, Touched] = {}
        for pid, indexes in by_pid.items():
            each = self._processes.get(pid)
            is_neglected = not self._trapper or now > self._touched_at.get(pid, 0) + _NEGLECT
            if not (each and is_neglected and each.is_due(self._explained())):
                continue
            faults = each.faulting_threads() or dict.fromkeys(each.hot, 1)
            if (tid := _pick(faults, indexes)) is not None:
                snapshot = events[indexes[tid]]
                assert isinstance(snapshot, Snapshot)
                is_running = snapshot.status.state is State.RUNNING
                timing = Timing.AT_TICK if is_running else Timing.AFTER_GROWTH
                touch = Touch(now - self._epoch, timing, *each.sizes, each.charge(each.sizes))
                added[indexes[tid]] = Touched(snapshot._replace(suspended=()), touch)
        return list(_with_added(events, added)) if added else events

    def _trap_threads(self, each: GrowingProcess, now: float) -> None:
        trapper, threads = self._trapper, each.process.threads
        if trapper and len(threads) <= _ALL_THREADS and trapper.has_room:
            for tid in threads.keys() - trapper.threads.keys():
                with ignored(OSError):
                    trapper.trapped(each, tid, self._budget.period, now)

    def _explained(self) -> int:
        """Bytes of growth since the last touch that the next sampled fault may still explain."""
        has_faults = self._trapper and self._trapper.faults
        return self._budget.period * mmap.PAGESIZE + _UNEXPLAINED if has_faults else 0

    def _spring_if_due(self, each: GrowingProcess, now: float) -> None:
        trapper = self._trapper
        if not (trapper and each.is_due(self._explained()) and self._budget.allows(now)):
            return
        faults = each.faulting_threads()
        if (tid := _pick(faults, faults)) is not None:
            with ignored(OSError):
                thread = trapper.trapped(each, tid, self._budget.period, now)
                trapper.reach(cpu := thread.thread.stat().cpu)
                thread.spring(cpu)

    def _collect(self, trapper: Trapper, now: float) -> None:
        for thread in list(trapper.threads.values()):
            with ignored(OSError):
                for catch in sorted(thread.catches(), key=lambda catch: catch.time):
                    self._budget.spend(catch.capture.held + _OVERHEAD)
                    self._keep(trapper, thread, catch)
                thread.set_traps(now)
        if self._budget.review(trapper.traps.take_sample_count(), now):
            for thread in trapper.threads.values():
                thread.set_period(self._budget.period)

    def _keep(self, trapper: Trapper, thread: TrappedThread, catch: Catch) -> None:
        """Queue a catch for decoding. The growth of an unusable catch is estimated later."""
        owner, look = thread.owner, catch.capture.look
        fault = trapper.faults.parse(catch.sample) if trapper.faults and catch.sample else None
        faults = thread.faults_until(fault, catch.cpu, self._budget.period) if fault else 0
        owner.changed_at = owner.hot[thread.tid] = catch.time
        if (copy := thread.copy(catch.capture)) is None:
            return
        sizes, when = resident.parse_statm(catch.statm), catch.time - self._epoch
        if fault:
            # The first register may hold the result of a system call in which the fault happened.
            is_proven = bool(fault.registers) and copy.context.registers[1:] == fault.registers[1:]
            if not is_proven and (look.line or catch.time > fault.time + _LATE):
                return
            page = {None: Page.UNKNOWN, True: Page.REWRITTEN, False: Page.NEW}[fault.was_mapped]
            page = Page.MAPPED if owner.pages.map.is_file_or_shared(fault.address) else page
            timing = Timing.AT_FAULT if is_proven else Timing.AFTER_FAULT
            address = fault.address & -mmap.PAGESIZE & _USER_ADDRESS
            touch = Touch(when, timing, *sizes, faults * mmap.PAGESIZE, address, page)
            owner.charge(sizes)
            owner.pages.add(address, when)
        else:
            faulted = owner.charge(sizes) * (not thread.events)
            touch = Touch(when, Timing.AFTER_GROWTH, *sizes, faulted)
        is_elsewhere = bool(look.line) or copy.context.syscall not in _FILLING_CALLS
        self._caught.append(_Caught(thread, copy, touch, bool(fault) or is_elsewhere))
        self._touched_at[owner.pid] = catch.time

    def _settle(self, is_last: bool = False) -> None:
        """Find out for each stack whether its thread went on to make the process grow."""
        now = time.monotonic() - self._epoch
        for each in self._caught:
            if not each.is_settled and (is_last or now > each.touch.time + _SETTLING):
                each.is_settled, touch = True, each.touch
                if each.thread.owner.has_grown_since(touch.anonymous + touch.mapped):
                    each.touch = touch._replace(timing=Timing.GROWING)

    def _decode(self) -> None:
        due = [each for each in self._caught if each.is_settled]
        self._caught = [each for each in self._caught if not each.is_settled]
        began = time.monotonic()
        for owner in {each.thread.owner for each in due}:
            with ignored(OSError):
                owner.process.refresh()
                owner.reader.find_interpreter()
        if due:
            self._next_batch = began + max(_BATCH, (time.monotonic() - began) / _POLL_SHARE)
        for each in due:
            owner, tid, copy = each.thread.owner, each.thread.tid, each.copy
            if owner.program != owner.process.program or copy.runtime is not owner.reader.runtime:
                continue
            snapshot = owner.reader.decode(tid, copy)
            if snapshot.python.damage is Reason.BROKEN_PYTHON_STACK:
                continue  # the fault came while the interpreter was linking a frame in
            if each.thread.may_swap_libraries(began):
                snapshot = snapshot._replace(native=None, lacks_registers=bool(snapshot.native))
            with ignored(OSError):
                name = snapshot.name or owner.process.thread_info(tid).name
                snapshot = snapshot._replace(name=name, suspended=())
            self._sampler.announce(owner.reader.image())
            self._sampler.tell(Touched(snapshot, each.touch))
            self.unsent += 1

    def _drop(self, each: GrowingProcess) -> None:
        del self._processes[each.pid]
        self._touched_at.pop(each.pid, None)
        self._caught = [caught for caught in self._caught if caught.thread.owner is not each]
        if not self._close(each):
            self._closing.append(each)

    def _close(self, each: GrowingProcess) -> bool:
        if is_free := not self._trapper or self._trapper.release(each):
            each.close()
        return is_free


def _pick(faults: dict[int, int], among: Iterable[int]) -> int | None:
    """One of the threads, with a chance in proportion to its page faults."""
    tids = [tid for tid in among if tid in faults]
    return random.choices(tids, [faults[tid] for tid in tids])[0] if tids else None


def _with_added(events: list[Event], added: dict[int, Touched]) -> Iterator[Event]:
    """Each touch follows its snapshot, so that both are unwound by the same mappings."""
    for index, event in enumerate(events):
        yield event
        if index in added:
            yield added[index]
