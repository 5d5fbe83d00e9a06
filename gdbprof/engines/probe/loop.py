"""The probe's main loop: receive the job, tick until the run ends, and report how it ended."""

from __future__ import annotations

import gc
import logging
import math
import os
import select
import signal
import socket
import time
import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from gdbprof.builds.interpreter import InterpreterFinder
from gdbprof.engines.attached.debugger import Debugger
from gdbprof.engines.attached.snapshotter import GdbSnapshotter
from gdbprof.engines.engine import Wish
from gdbprof.engines.launch import launch
from gdbprof.engines.probe.channel import Channel, FetchedPaths, Job, LogLine, RegisterRequest
from gdbprof.engines.probe.crashes import CrashWatch
from gdbprof.engines.probe.process_set import ProcessSet
from gdbprof.engines.probe.resident import ResidentMeter
from gdbprof.engines.probe.snapshotter import ProbeSnapshotter
from gdbprof.engines.sampler import Sampler
from gdbprof.engines.ticks import Ticker
from gdbprof.gdb.mi import GdbLost
from gdbprof.linux import proc, syscalls
from gdbprof.model.errors import GdbprofError
from gdbprof.model.log import ignored
from gdbprof.model.mappings import Mapping
from gdbprof.model.snapshots import Ended, Event, Image, Moment, Routine, Started, Tick
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.remote import CONNECTION_LOST, RemoteProcess

if TYPE_CHECKING:
    from gdbprof.engines.growth.watch import GrowthWatch

MAX_UNSENT = 16 << 20  # bytes; past it the controller is behind, and ticks are skipped
_LAST_WAIT = 1.0  # seconds for a thread to stop when no other tick will follow
_NEWS_OF_EXIT = 10.0  # seconds for a gdbserver to report the end of a process that has gone
_ARMING = 0.002  # seconds before a tick, by which its capture should be armed
_OVERDUE = 0.02  # seconds after a tick, from which `end_round` takes over the wait for its capture
_HEARTBEAT = 0.5  # seconds between heartbeats, while there is nothing else to send
_TICKS_PER_COLLECTION = 2000
_MOST_TOUCHES = 100  # samples of memory growth that wait for the next tick
_BATCH = 0.04  # seconds; waking the controller costs more than unwinding a sample


class _Loop:
    def __init__(self, job: Job, link: Channel) -> None:
        self._job = job
        self._link = link
        self._is_stopping = self._is_paused = self._has_target_ended = False
        self._exit_code: int | None = None
        self._next_collection = _TICKS_PER_COLLECTION

        self._remote: RemoteProcess | None = None
        self._growth: GrowthWatch | None = None
        self._pidfd: int | None = None
        self._batch: list[Tick] = []
        self._lacking = set(job.options.lacking)
        options, pids, keeper = job.options, job.pids, job.keeper
        finder = InterpreterFinder(options.builds)  # a bad layout must start no command
        self._debugger = debugger = (
            Debugger(options.gdb, is_remote=bool(job.remote)) if job.means.gdb else None
        )
        crashes = self._crashes = CrashWatch(options.crash_locals) if options.on_crash else None
        if job.command:
            seize = crashes.interrupter.seize if crashes else None
            pid, keeper = launch(job.command, job.spares, main, seize)
            pids = (pid,)
        # In a session of its own, Ctrl-Z cannot freeze the probe while it holds a thread.
        with ignored(OSError):
            os.setsid()
        syscalls.close_all_but(link.fileno(), *(debugger.fds if debugger else ()))
        syscalls.raise_file_limit()
        for own in [0, debugger.gdb.pid] if debugger else [0]:
            with ignored(OSError):  # the sooner it gets a CPU, the shorter the pause
                os.setpriority(os.PRIO_PROCESS, own, -10)

        def tell(event: Event) -> None:
            self._sampler.tell(event)

        self._snapshotter: GdbSnapshotter | ProbeSnapshotter = (
            GdbSnapshotter(debugger, options, tell)
            if debugger
            else ProbeSnapshotter(job.means, options, tell, crashes)
        )
        self._sampler: Sampler = Sampler(
            self._snapshotter, options.cache, options.idle, options.causes
        )
        if crashes:
            crashes.sampler = self._sampler
            if job.command:  # one that gains privileges could not be seized before its exec
                crashes.interrupter.seize(pids[0], pids[0])
        self._processes = ProcessSet(options, finder, self._sampler, keeper, job.launched)
        if isinstance(self._snapshotter, GdbSnapshotter):
            self._processes.on_add = self._snapshotter.add
            # The gdb of an earlier probe may still be detaching.
            self._snapshotter.has_attached = job.epoch is not None
        self._pids, self._keeper = pids, keeper

    def run(self) -> None:
        job, failure = self._job, None
        try:
            self._find_target()
            epoch = self._epoch = time.monotonic() if job.epoch is None else job.epoch
            ticker = self._ticker = Ticker(job.options.rate, epoch, job.options.duration, job.after)
            self._meter = ResidentMeter(epoch, self._sampler.tell)
            if job.options.memory:
                from gdbprof.engines.growth.start import growth_watch  # only then is it needed

                snapshotter = (
                    self._snapshotter if isinstance(self._snapshotter, ProbeSnapshotter) else None
                )
                self._growth = growth_watch(
                    job.options, snapshotter, self._sampler, self._meter, epoch
                )
            remote = self._remote
            host, arch = (remote.host, remote.arch.gdb_name) if remote else ("", "")
            self._link.send(Started(self._target, epoch, host, arch, self._keeper))
            self._sample()
            ended = min(time.monotonic(), ticker.end)
            if not self._is_paused:
                ticker.close(ended)
            failure = self._why_disconnected()
            if self._growth:
                self._growth.finish()
            self._sampler.finish(time.monotonic() + _LAST_WAIT)
            self._measure(is_last=True)
            self._send(Tick(None, ticker.take_missed(), *self._sampler.take_events()))
        finally:
            with ignored(GdbLost):
                self._snapshotter.release()
        self._link.send(Ended(ended - epoch, self._has_target_ended, self._exit_code, failure))
        while self._link.unsent and not self._link.closed:
            select.select([self._link], [self._link], [], 1.0)
            self._link.flush()
            self._link.receive()

    def _find_target(self) -> None:
        job, debugger, snapshotter = self._job, self._debugger, self._snapshotter
        if debugger:  # in a sandbox, nothing else shows the controller that a slow tick goes on
            debugger.on_command = self._send_heartbeat
        if job.remote and debugger and isinstance(snapshotter, GdbSnapshotter):
            self._target = debugger.connect(job.remote.target)
            # Fetching a large file takes long, and the controller must not think us hung.
            debugger.gdb.while_waiting = self._send_heartbeat
            self._remote = RemoteProcess(debugger.link, self._target, job.remote.root)
            self._processes.add(self._remote)
            self._remote.update_threads()
            snapshotter.settle()
        else:
            self._target = self._pids[0]
            with ignored(OSError):
                self._pidfd = syscalls.pidfd_open(self._target)
            for pid in self._pids:
                self._processes.add(LiveProcess(pid))
        if not job.launched and job.epoch is None and len(self._pids) < 2:
            self._processes.require_python(self._target, snapshotter.wait)
        if self._remote:
            self._send_copies(self._remote.mappings)

    def _sample(self) -> None:
        ticker = self._ticker
        if self._crashes:
            self._crashes.expect(self._processes.reader(self._target))
            self._update()
        while self._await_tick() and (now := time.monotonic()) < ticker.end:
            if self._is_paused:
                self._snapshotter.release()
                if self._growth:
                    self._growth.update([])
                self._send_batch()
                ticker.rest(now)
                continue
            began = self._cost()
            self._update()
            if self._is_over():
                break
            if self._link.unsent > MAX_UNSENT:
                ticker.skip(now)
                continue
            self._tick(ticker.begin(now), began)
            if self._job.options.once:
                break

    def _update(self) -> None:
        with self._snapshotter.busy():
            self._processes.update()
            while self._lacking:
                self._processes.want_registers(self._lacking.pop())
            if self._growth:
                self._growth.update(map(self._processes.reader, self._processes.pids))
            for reader, tid in self._processes.threads() if self._crashes else ():
                assert self._crashes
                self._crashes.watch(reader, tid)

    def _cost(self) -> float:
        """A clock for the work of sampling: our CPU time, unless gdb does much of it."""
        return time.monotonic() - self._debugger.waited if self._debugger else time.thread_time()

    def _why_disconnected(self) -> GdbprofError | None:
        debugger, snapshotter = self._debugger, self._snapshotter
        if not (self._remote and debugger) or debugger.has(self._target):
            return None
        if self._exit_code is not None:
            return None
        self._has_target_ended = False
        if isinstance(snapshotter, GdbSnapshotter) and snapshotter.job_signal:
            return GdbprofError(
                f"The remote process got {snapshotter.job_signal}, so gdb has detached.",
                "Send the process SIGCONT, attach gdbserver again, and record again.",
            )
        return CONNECTION_LOST

    def _send(self, tick: Tick) -> None:
        for event in tick.events if self._remote else ():
            if isinstance(event, Image):
                self._send_copies(event.mappings)
        self._batch.append(tick)
        first, period = self._batch[0].moment, 1 / self._job.options.rate
        is_routine = all(isinstance(event, Routine) for event in tick.events)
        if (
            not (is_routine and first and tick.moment)
            or tick.moment.time + period > first.time + _BATCH
        ):
            self._send_batch()

    def _send_batch(self) -> None:
        self._link.send(*self._batch)
        self._batch.clear()

    def _send_heartbeat(self) -> None:
        if time.monotonic() > self._link.sent_at + _HEARTBEAT and not self._link.unsent:
            self._link.send(None)

    def _send_copies(self, mappings: Sequence[Mapping]) -> None:
        assert self._remote
        paths = {}
        for mapping in mappings:
            paths[mapping] = self._remote.local_copy(mapping)
            self._snapshotter.attend(time.monotonic())
        self._link.send(FetchedPaths(paths))

    def _is_over(self) -> bool:
        processes = self._processes.pids
        if self._target not in processes:
            self._learn_exit_code()
        is_for_all = self._job.options.subprocesses or self._job.options.once
        return not processes if is_for_all else self._target not in processes

    def _tick(self, moment: Moment, began: float) -> None:
        """Take one tick. `began` is the value of `_cost` when the probe woke for it."""
        ticker, sampler = self._ticker, self._sampler
        deadline = min(ticker.due - _ARMING, time.monotonic() + _LAST_WAIT)
        sampler.sample(self._processes.threads(), moment, deadline)
        weight = ticker.finish(time.monotonic(), self._cost() - began)
        with self._snapshotter.busy():
            self._measure()
            events, unmoved = sampler.take_events()
            events = self._growth.with_touches(events) if self._growth else events
            self._send(Tick(moment, ticker.take_missed(), events, unmoved, weight))
            if moment.tick >= self._next_collection:
                self._next_collection = moment.tick + _TICKS_PER_COLLECTION
                gc.collect()

    def _measure(self, is_last: bool = False) -> None:
        if not (self._remote or self._job.options.once):
            self._meter.measure(self._processes.pids, is_last)

    def _await_tick(self) -> bool:
        """Wait until the next tick is due and has been captured. False if the run is to end."""
        ticker, snapshotter = self._ticker, self._snapshotter
        if self._is_paused or ticker.due >= ticker.end or isinstance(snapshotter, GdbSnapshotter):
            return self._wait(min(ticker.due, ticker.end))
        if not snapshotter.arm(ticker.due, ticker.following):
            return self._wait(ticker.due)
        overdue = max(ticker.due, time.monotonic()) + _OVERDUE
        goes_on = self._wait(overdue, lambda: self._is_paused or not snapshotter.is_capturing)
        snapshotter.end_round(is_wanted=goes_on and not self._is_paused)
        return goes_on

    def _wait(self, until: float, is_done: Callable[[], bool] = bool) -> bool:
        """Serve events until `until`, or until `is_done`. False if the run is to end."""
        while True:
            wake = min(until, self._poll_growth())
            self._poll(min(max(wake - time.monotonic(), 0), _HEARTBEAT))
            if self._is_stopping or self._link.closed:
                return False
            if time.monotonic() >= until or is_done():
                return True
            self._send_heartbeat()

    def _poll_growth(self) -> float:
        """Poll memory growth unless the controller is behind. Returns when to poll again."""
        if not self._growth or self._link.unsent > MAX_UNSENT:
            return math.inf
        with self._snapshotter.busy():
            self._growth.poll()
            if self._growth.unsent > _MOST_TOUCHES:  # the rate of ticks may be very low
                self._send(
                    Tick(None, 0, self._growth.with_touches(self._sampler.take_events()[0]), [])
                )
        return self._growth.due

    def _poll(self, timeout: float) -> None:
        link, snapshotter = self._link, self._snapshotter
        if self._debugger:  # gdb may have reported a stop during one of our commands
            snapshotter.attend(time.monotonic())
        wake_fds = snapshotter.wake_fds
        watched = [fd for fd in (link.fileno(), self._pidfd, *wake_fds) if fd is not None]
        began = time.monotonic()
        ready, writable, _ = select.select(watched, [link] * bool(link.unsent), [], timeout)
        if any(fd in ready for fd in wake_fds):
            snapshotter.attend(began)
        if self._pidfd in ready:
            self._learn_exit_code()
            self._is_stopping |= not (self._job.options.subprocesses or self._job.options.once)
        if writable:
            link.flush()
        if link.fileno() in ready:
            self.obey(link.receive())

    def obey(self, messages: list[tuple[object, int]]) -> None:
        for message, _ in messages:
            if isinstance(message, RegisterRequest):
                self._lacking.add(message.tid)
                continue
            self._is_stopping |= message == Wish.STOP
            self._is_paused = message == Wish.PAUSE

    def _learn_exit_code(self) -> None:
        """Read the exit code from the zombie, or from the pidfd if the zombie has been reaped."""
        self._has_target_ended = True
        if self._debugger and self._exit_code is None:
            # A remote process leaves /proc before gdb hears how it ended.
            deadline = time.monotonic() + _NEWS_OF_EXIT
            while self._remote and self._debugger.has(self._target) and time.monotonic() < deadline:
                self._snapshotter.wait(0.01)
                self._send_heartbeat()
            self._exit_code = self._debugger.exit_code(self._target)
        if self._pidfd is None:
            return
        status = None
        with ignored(OSError):
            if (stat := proc.stat(self._target)).ended:
                status = stat.wait_status
        if status is None:
            status = syscalls.wait_status(self._pidfd)
        os.close(self._pidfd)
        self._pidfd = None
        if status is not None:
            self._exit_code = os.waitstatus_to_exitcode(status)


class _Forwarder(logging.Handler):
    """Sends log records to the controller, which writes the log."""

    def __init__(self, link: Channel) -> None:
        super().__init__()
        self._link = link

    def emit(self, record: logging.LogRecord) -> None:
        if self._link.unsent < MAX_UNSENT:
            self._link.send(LogLine(record.name, record.levelno, self.format(record)))


def main(fd: str | int) -> None:
    syscalls.set_name("gdbprof-probe")
    gc.disable()  # a garbage collection must not lengthen a pause
    link = Channel(socket.socket(fileno=int(fd)))
    messages: list[tuple[object, int]] = []
    while not messages and not link.closed:
        select.select([link], [], [])
        messages = link.receive()
    try:
        if messages and isinstance(job := messages[0][0], Job):
            logger = logging.getLogger("gdbprof")
            logger.setLevel(job.log_level)
            logger.handlers[:] = [_Forwarder(link)]  # a spare has inherited its parent's
            loop = _Loop(job, link)
            loop.obey(messages[1:])  # what came while the probe was starting
            signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGCHLD, signal.SIGINT])
            loop.run()
    except GdbprofError as error:
        link.send(error)
    except GdbLost as error:  # the controller starts another probe, with another gdb
        logging.getLogger(__name__).warning("the attached gdb is lost: %s", error)
    except Exception:
        link.send(RuntimeError(traceback.format_exc()))
    os._exit(0)
