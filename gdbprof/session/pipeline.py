"""A probe and an resolver, started together: the ticks of one target, ready to be unwound."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence

from gdbprof.engines.probe.client import ProbeClient
from gdbprof.engines.probe.launch import StartedCommand
from gdbprof.gdb.resolver import Resolver
from gdbprof.linux import access
from gdbprof.model.errors import GdbprofError
from gdbprof.model.snapshots import Ended, Job, Options, Started, Tick
from gdbprof.session.recorder import Spaces
from gdbprof.symbols.address_space import Libraries

LOWEST_RATE, HIGHEST_RATE = 0.001, 10_000
Target = int | Sequence[str]  # a pid, or a command to start


def check_options(options: Options) -> None:
    if not LOWEST_RATE <= options.rate <= HIGHEST_RATE:
        raise GdbprofError(
            f"A rate of {options.rate:g} samples a second makes no sense.",
            f"Give one from {LOWEST_RATE} to {HIGHEST_RATE}; 20 suits most programs.",
        )
    if options.duration is not None and not 0 < options.duration < math.inf:
        raise GdbprofError(
            f"A duration of {options.duration:g} seconds makes no sense.",
            "Give a positive number, or leave it out to record until the program ends.",
        )


class Pipeline:
    """Enter it and read its ticks in one thread; `probe.tell` is for any."""

    def __init__(
        self,
        target: Target,
        options: Options,
        environment: Mapping[bytes, bytes] | None = None,
        once: bool = False,
        libraries: Libraries | None = None,
    ) -> None:
        """`libraries`, if given, have their gdb running and outlive this run."""
        check_options(options)
        access.check_machine()
        if isinstance(target, int):
            access.check_process(target)
        elif isinstance(target, str) or not target:
            raise GdbprofError("There is no command to run.", "Give it as a list of words.")
        self.command: StartedCommand | None = None
        self.ended: Ended | None = None
        self._held = contextlib.ExitStack()
        self._own_resolver = None
        if options.native and not libraries:
            self._own_resolver = Resolver(options.gdb, options.debuginfod)
            libraries = Libraries(self._own_resolver, options.debug_dirs, options.cache)
            self._held.callback(libraries.close)
            self._held.callback(self._own_resolver.close)
        self.resolver = libraries.resolver if libraries else None
        if isinstance(target, int):
            job = Job(options, (target,), None, launched=False, once=once)
        else:
            self.command = StartedCommand(target, environment)
            job = Job(options, (), self.command.command, launched=True, once=once)
        self.probe = ProbeClient(job, Spaces(libraries).attach)
        self._held.callback(self.probe.close)
        if self.command:
            self.command.handed_over()

    def start(self) -> Started:
        """A running process is sampled while gdb starts; a command waits until gdb is up."""
        if not self.command:
            self.probe.begin()
        if self._own_resolver:
            self._own_resolver.start()
        if self.command:
            self.probe.begin()
        while not isinstance(message := self._next(1.0), Started):
            pass
        return message

    def close(self) -> None:
        self._held.close()

    def ticks(self, patience: float) -> Iterator[Tick | None]:
        """Until the run ends, with a None for each `patience` seconds without a tick."""
        while not isinstance(message := self._next(patience), Ended):
            yield message if isinstance(message, Tick) else None
        self.ended = message

    def _next(self, timeout: float) -> object:
        message = self.probe.get(timeout)
        if isinstance(message, Exception):
            raise message
        return message
