"""The probe's life: take its job, tick until the run ends, and say how it ended."""

from __future__ import annotations

import gc
import logging
import os
import select
import signal
import socket
import time
import traceback

from gdbprof.builds.interpreter import InterpreterFinder
from gdbprof.engines.engine import Wish
from gdbprof.engines.launch import launch
from gdbprof.engines.probe.channel import Channel, Job, LogLine
from gdbprof.engines.probe.holder import ProbeHolder
from gdbprof.engines.probe.process_set import ProcessSet
from gdbprof.engines.sampler import Sampler
from gdbprof.engines.ticks import Ticker
from gdbprof.linux import proc, syscalls
from gdbprof.model.errors import GdbprofError
from gdbprof.model.log import ignored
from gdbprof.model.snapshots import Ended, Moment, Started, Tick

MAX_UNSENT = 16 << 20  # bytes; past it the controller is behind, and ticks are skipped
_LAST_WAIT = 1.0  # seconds for a thread to stop when no other tick will follow
_TICKS_PER_COLLECTION = 2000


class _Loop:
    def __init__(self, job: Job, link: Channel) -> None:
        self._job = job
        self._link = link
        self._is_stopping = self._is_paused = self._has_target_ended = False
        self._exit_code: int | None = None
        self._next_collection = _TICKS_PER_COLLECTION

        pids, keeper = job.pids, 0
        finder = InterpreterFinder(job.options.builds)  # a bad layout must start no command
        if job.command:
            pid, keeper = launch(job.command, job.options.subprocesses)
            pids = (pid,)
        # In a session of its own, Ctrl-Z cannot freeze the probe while it holds a thread.
        with ignored(OSError):
            os.setsid()
        syscalls.close_all_but(link.fileno())
        syscalls.raise_file_limit()
        with ignored(OSError):  # the sooner it gets a CPU, the shorter the pause
            os.setpriority(os.PRIO_PROCESS, 0, -10)

        self._holder = ProbeHolder(job.means, job.options, lambda event: self._sampler.tell(event))
        self._sampler: Sampler = Sampler(self._holder, job.options.cache)
        self._processes = ProcessSet(job.options, finder, self._sampler, keeper, job.launched)
        self._target = pids[0]
        self._pidfd: int | None = None
        with ignored(OSError, AttributeError):
            self._pidfd = os.pidfd_open(self._target)
        for pid in pids:
            self._processes.add(pid)
        if not job.launched and job.epoch is None:
            self._processes.require_python(self._target)
        self._epoch = time.monotonic() if job.epoch is None else job.epoch
        self._ticker = Ticker(job.options.rate, self._epoch, job.options.duration, job.after)

    def run(self) -> None:
        ticker, once = self._ticker, self._job.options.once
        self._link.send(Started(self._target, self._epoch))
        while self._wait(min(ticker.due, ticker.end)) and (now := time.monotonic()) < ticker.end:
            if self._is_paused:
                ticker.rest(now)
                continue
            began = time.thread_time()
            with self._holder.busy():
                self._processes.update()
            if self._is_over():
                break
            if self._link.unsent > MAX_UNSENT:
                ticker.skip(now)
                continue
            self._tick(ticker.begin(now), began)
            if once:
                break
        ended = min(time.monotonic(), ticker.end)
        if not self._is_paused:
            ticker.close(ended)
        self._sampler.finish(time.monotonic() + _LAST_WAIT)
        self._link.send(Tick(None, ticker.take_missed(), *self._sampler.take_events()))
        self._link.send(Ended(ended - self._epoch, self._has_target_ended, self._exit_code))
        while self._link.unsent and not self._link.closed:
            self._poll(1.0)

    def _is_over(self) -> bool:
        processes = self._processes.pids
        if self._target not in processes:
            self._learn_exit_code()
        return not processes if self._job.options.subprocesses else self._target not in processes

    def _tick(self, moment: Moment, began: float) -> None:
        """`began` is the probe's CPU time when it woke for this tick."""
        ticker, sampler = self._ticker, self._sampler
        sampler.sample(
            self._processes.threads(), moment, min(ticker.due, time.monotonic() + _LAST_WAIT)
        )
        weight = ticker.finish(time.monotonic(), time.thread_time() - began)
        with self._holder.busy():
            self._link.send(Tick(moment, ticker.take_missed(), *sampler.take_events(), weight))
            if moment.tick >= self._next_collection:
                self._next_collection = moment.tick + _TICKS_PER_COLLECTION
                gc.collect()

    def _wait(self, until: float) -> bool:
        """False if the run is to end."""
        while True:
            left = until - time.monotonic()
            self._poll(max(left, 0))
            if self._is_stopping or self._link.closed:
                return False
            if time.monotonic() >= until:
                return True

    def _poll(self, timeout: float) -> None:
        link, stopper, began = self._link, self._holder.stopper, time.monotonic()
        watched = [link.fileno(), *([] if self._pidfd is None else [self._pidfd])]
        watched += [stopper.stops_fd] if stopper else []
        ready, writable, _ = select.select(watched, [link] * bool(link.unsent), [], timeout)
        if stopper and stopper.stops_fd in ready:
            stopper.collect(waited_since=began)
        if self._pidfd in ready:
            self._learn_exit_code()
            self._is_stopping |= not self._job.options.subprocesses
        if writable:
            link.flush()
        if link.fileno() in ready:
            self.obey(link.receive())

    def obey(self, messages: list[tuple[object, int]]) -> None:
        for message, _ in messages:
            self._is_stopping |= message == Wish.STOP
            self._is_paused = message == Wish.PAUSE

    def _learn_exit_code(self) -> None:
        """From the zombie if its parent has not been quicker, else from the pidfd."""
        self._has_target_ended = True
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
    """The controller writes the log."""

    def __init__(self, link: Channel) -> None:
        super().__init__()
        self._link = link

    def emit(self, record: logging.LogRecord) -> None:
        if self._link.unsent < MAX_UNSENT:
            self._link.send(LogLine(record.name, record.levelno, self.format(record)))


def main(fd: str) -> None:
    syscalls.set_name("gdbprof-probe")
    gc.disable()  # a collection must not fall into a pause
    link = Channel(socket.socket(fileno=int(fd)))
    messages: list[tuple[object, int]] = []
    while not messages and not link.closed:
        select.select([link], [], [])
        messages = link.receive()
    try:
        if messages and isinstance(job := messages[0][0], Job):
            logger = logging.getLogger("gdbprof")
            logger.setLevel(job.log_level)
            logger.addHandler(_Forwarder(link))
            loop = _Loop(job, link)
            loop.obey(messages[1:])  # what came while the probe was starting
            signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGCHLD, signal.SIGINT])
            loop.run()
    except GdbprofError as error:
        link.send(error)
    except Exception:
        link.send(RuntimeError(traceback.format_exc()))
    os._exit(0)
