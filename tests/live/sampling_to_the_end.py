"""Sample processes as the probe does, kill them, and print how many are still kept in memory.

The arguments are an engine and the pids.
"""

import gc
import itertools
import os
import signal
import sys
import time

from gdbprof.builds.interpreter import InterpreterFinder
from gdbprof.engines.engine import SamplingOptions
from gdbprof.engines.probe.channel import Means
from gdbprof.engines.probe.process_set import ProcessSet
from gdbprof.engines.probe.snapshotter import ProbeSnapshotter
from gdbprof.engines.sampler import Sampler
from gdbprof.model.snapshots import Moment, Snapshot
from gdbprof.targets.live import LiveProcess

engine, pids = sys.argv[1], set(map(int, sys.argv[2:]))
options, ticks = SamplingOptions(idle=True, causes=True), itertools.count()
snapshotter = ProbeSnapshotter(Means(engine == "perf", engine == "ptrace"), options, lambda _: None)
sampler = Sampler(snapshotter, causes=True)
processes = ProcessSet(options, InterpreterFinder(options.builds), sampler, 0, False)


def tick():
    """Returns the pids that were sampled."""
    processes.update()
    sampler.sample(processes.threads(), Moment(next(ticks), 0.0), time.monotonic() + 1)
    return {event.pid for event in sampler.take_events()[0] if isinstance(event, Snapshot)}


def kept():
    gc.collect()
    return sum(isinstance(each, LiveProcess) for each in gc.get_objects())


for pid in pids:
    processes.add(LiveProcess(pid))
unseen = set(pids)
while unseen:
    unseen -= tick()
print(kept())
for pid in pids:
    os.kill(pid, signal.SIGKILL)
while processes.pids:
    tick()
tick()
print(kept())
