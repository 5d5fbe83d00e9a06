"""What a user can choose for a run, and the part of it that each layer needs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gdbprof.builds.interpreter import BuildOptions
from gdbprof.cpython.thread_extras import ExtrasOptions
from gdbprof.engines.engine import SamplingOptions
from gdbprof.model.errors import GdbprofError
from gdbprof.symbols.libraries import SymbolOptions
from gdbprof.targets.reader import CopyOptions

LOWEST_RATE, HIGHEST_RATE = 0.001, 10_000


@dataclass(frozen=True, slots=True)
class Options:
    rate: float = 20.0
    duration: float | None = None
    idle: bool = False  # also sample threads that sleep
    native: bool = True
    subprocesses: bool = False
    tasks: bool = False  # also read asyncio tasks and suspended greenlets
    locals: bool = False  # also read arguments and locals; never stored in a recording
    wait: bool = False  # accept a process that has no interpreter yet
    layout: str | None = None  # the path of a layout file
    debug_dirs: tuple[str, ...] = ()
    debuginfod: bool = False
    gdb: str = "gdb"
    cache: bool = True
    engine: str = "auto"
    nonblocking: bool = False
    kernel: bool = False
    source: bool = False  # keep the text of the user's own files in the recording
    mine: tuple[str, ...] = ()  # patterns for those files
    waits: bool = False  # read what each thread of a dump waits for
    causes: bool = True  # with `idle`, record what each sleeper waits for
    on_crash: bool = False  # stay attached, and take the stacks at a fatal signal
    stall: float | None = None  # seconds without progress, after which a stall is reported
    is_region: bool = False  # the target started this recording itself, and will say when to stop
    children_of: int = 0  # a process whose descendants are recorded too, as workers of one kind
    left_out: tuple[int, ...] = ()  # processes that are not to be sampled
    cells: tuple[Sequence[str], ...] = ()  # a notebook's cells, each as its file, name and text
    group_by: tuple[str, ...] = ()  # the labels by which reports group stacks by default
    may_fork: bool = False  # a dump may fork this process, instead of starting another Python
    redact: bool = False  # leave out the arguments of commands, and the peers and paths of waits
    memory: bool = False  # also sample threads where they make memory grow

    @property
    def builds(self) -> BuildOptions:
        return BuildOptions(self.layout, self.debug_dirs, self.cache)

    @property
    def symbols(self) -> SymbolOptions:
        return SymbolOptions(self.gdb, self.debug_dirs, self.debuginfod, self.cache)

    def sampling(self, once: bool = False) -> SamplingOptions:
        """The engine's options. `once` is for a dump: one tick of all threads, with task trees."""
        self._check()
        idle = self.idle or once
        extras = ExtrasOptions(self.tasks, idle, once, self.locals and once, self.waits)
        return SamplingOptions(
            rate=self.rate,
            duration=self.duration,
            once=once,
            idle=idle or self.stall is not None,
            on_crash=self.on_crash,
            crash_locals=self.locals,
            causes=self.idle and self.causes and not once,
            subprocesses=self.subprocesses or bool(self.children_of),
            children_of=self.children_of,
            memory=self.memory and not once,
            left_out=self.left_out,
            wait=self.wait,
            cache=self.cache,
            engine=self.engine,
            gdb=self.gdb,
            nonblocking=self.nonblocking,
            kernel=self.kernel,
            may_fork=self.may_fork and once,
            copy=CopyOptions(self.native, extras),
            builds=self.builds,
        )

    def _check(self) -> None:
        if not LOWEST_RATE <= self.rate <= HIGHEST_RATE:
            raise GdbprofError(
                f"A rate of {self.rate:g} samples a second is out of range.",
                f"Give a --rate from {LOWEST_RATE} to {HIGHEST_RATE}; 20 suits most programs.",
            )
        if self.duration is not None and not 0 < self.duration < math.inf:
            raise GdbprofError(
                f"A duration of {self.duration:g} seconds is out of range.",
                "Give a positive --duration, or leave it out to record until the program ends.",
            )
