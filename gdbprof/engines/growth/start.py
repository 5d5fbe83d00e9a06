"""Set up the sampling of memory growth with the best available method."""

from __future__ import annotations

from gdbprof.engines.capture import library
from gdbprof.engines.engine import SamplingOptions
from gdbprof.engines.growth.thread import FaultStops
from gdbprof.engines.growth.trapper import Trapper
from gdbprof.engines.growth.watch import GrowthWatch
from gdbprof.engines.probe.resident import ResidentMeter
from gdbprof.engines.probe.snapshotter import ProbeSnapshotter
from gdbprof.engines.sampler import Sampler
from gdbprof.linux import memory, trials
from gdbprof.model.snapshots import Note

_ONLY_TICKS = Note(
    "Memory growth is charged to the stacks of the ordinary samples, because this engine or this"
    " install cannot capture a thread between them. Only growth that goes on for several samples"
    " is likely to be charged to the right line."
)


def growth_watch(
    options: SamplingOptions,
    snapshotter: ProbeSnapshotter | None,
    sampler: Sampler,
    meter: ResidentMeter,
    epoch: float,
) -> GrowthWatch:
    """Build the watch for `--memory`. `snapshotter` is None for the gdb engine."""
    functions = library.load() if snapshotter and memory.reads_by_system_call() else None
    if not (snapshotter and functions) or trials.affinity_denial(None):
        sampler.tell(_ONLY_TICKS)
        return GrowthWatch(sampler, meter, epoch, None)
    stops = FaultStops(snapshotter.stop_guard, snapshotter.account_for_stop)
    trapper = Trapper(functions, stops, options.engine != "ptrace", sampler.tell)
    return GrowthWatch(sampler, meter, epoch, trapper)
