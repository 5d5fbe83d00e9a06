"""Every thread's stack at one moment, from live processes or a core file, and why they wait."""

from __future__ import annotations

import contextlib
import dataclasses
import socket
import time
from collections.abc import Iterable
from typing import NamedTuple

from gdbprof.engines.choice import Several, Source
from gdbprof.engines.engine import Remote
from gdbprof.linux import access
from gdbprof.linux.ranks import rank_of
from gdbprof.linux.threads import LiveThread
from gdbprof.model.dumps import Dump
from gdbprof.model.errors import GdbprofError, NothingCopied
from gdbprof.model.log import ignored
from gdbprof.model.snapshots import CutCall, Fatal, Image, Note, Snapshot
from gdbprof.model.waits import Blockage, Holder
from gdbprof.session.options import Options
from gdbprof.session.pipeline import Pipeline, Unwound
from gdbprof.session.thread_dumps import crashed, source_lines, thread_dump
from gdbprof.waits.cycles import described
from gdbprof.waits.graph import WaitGraph
from gdbprof.waits.interpreter_locks import POLLING
from gdbprof.waits.process import Seen
from gdbprof.waits.threads import wait_graph

SECOND_LOOK = 0.5  # seconds in which no thread of a deadlock may run


class Examined(NamedTuple):
    dump: Dump
    stacks: list[Unwound]  # for each of its threads, the two that were merged
    graph: WaitGraph


def take_dump(source: Source, options: Options) -> tuple[Dump, list[Unwound]]:
    """A live process's threads are copied one after another, within a few milliseconds."""
    return _look(source, options)[:2]


def examine(source: Source, options: Options) -> Examined:
    """A dump with its waits, and with the cycles among them that a second look confirms.

    Threads are not read at one moment, so a busy program can seem to have a cycle.
    """
    options = dataclasses.replace(options, waits=True)
    dump, stacks, graph = _look(source, options)
    cycles, moved = graph.cycles(), set[Holder]()
    if cycles and isinstance(source, int | Several | Remote):
        involved = set[Holder]().union(*map(graph.involved, cycles))
        blocked = involved & (graph.stuck | graph.blocked_for_good())
        still = [thread for thread in blocked if graph.wait(thread).kind not in POLLING]
        before = _run_counts(() if isinstance(source, Remote) else still)
        time.sleep(SECOND_LOOK)
        moved = {thread for thread, _ in before.items() - _run_counts(before).items()}
        later: Examined | None = None
        with ignored(GdbprofError):  # it has ended, so it was not stuck
            later = _look(source, dataclasses.replace(options, locals=False, source=False))
        changed = {
            t for t in blocked.union(*cycles) if not later or _differs(graph, later.graph, t)
        }
        cycles = [cycle for cycle in cycles if changed.isdisjoint(cycle)]
        moved |= changed
    judged = [described(graph, cycle, moved) for cycle in cycles]
    judged.sort(key=lambda cycle: (not cycle.is_deadlock, not cycle.is_probable))
    return Examined(dataclasses.replace(dump, cycles=tuple(judged)), stacks, graph)


def _differs(first: WaitGraph, second: WaitGraph, thread: Holder) -> bool:
    return thread not in second.waiters or second.waiters[thread].wait != first.wait(thread)


def _run_counts(threads: Iterable[Holder]) -> dict[Holder, bytes]:
    found = {}
    for each in threads:
        with ignored(OSError), contextlib.closing(LiveThread(each.pid, each.tid)) as thread:
            found[each] = thread.run_count()
    return found


def _look(source: Source, options: Options) -> Examined:
    taken: list[tuple[Snapshot, Unwound]] = []
    is_local, fatal, crash = isinstance(source, int | Several), None, None
    with contextlib.closing(Pipeline(source, options, once=True)) as pipeline:
        started, notes = pipeline.start(), list(pipeline.notes)
        for event in (event for tick in pipeline.ticks(1.0) if tick for event in tick.events):
            if isinstance(event, Image):
                pipeline.load(event)
            elif isinstance(event, Snapshot):
                taken.append((event, pipeline.unwind(event)))
            elif isinstance(event, Note | CutCall):
                notes.append(event.text if isinstance(event, Note) else event.note)
            elif isinstance(event, Fatal):
                fatal = event
        _check(pipeline, taken, started.pid)
        taken.sort(key=lambda pair: _place(pair[0], started.pid))
        threads = [thread_dump(pipeline, *pair, options.locals) for pair in taken]
        for index, pair in enumerate(taken):
            if fatal and pair[0].tid == fatal.tid:
                crash, threads[index] = crashed(pipeline, fatal, *pair, threads[index])
        blockages = (snapshot.blockage or Blockage(0) for snapshot, _ in taken)
        seen = list(map(Seen, threads, blockages)) if options.waits else []
        graph = wait_graph(seen, pipeline.variable_at, is_local, options.redact)
        homes = {snapshot.pid: pipeline.home(snapshot.pid) for snapshot, _ in taken}
    ranks = {pid: rank_of(pid) if is_local else None for pid in homes}
    for index, each in enumerate(seen):
        wait = graph.waiters[each.who].wait
        threads[index] = dataclasses.replace(each.dump, wait=wait, rank=ranks[each.who.pid])
    text = source_lines(tuple(threads), homes, notes) if options.source else {}
    host = socket.gethostname() if is_local else started.host
    dump = Dump(tuple(threads), tuple(dict.fromkeys(notes)), text, crash=crash, host=host)
    return Examined(dump, [unwound for _, unwound in taken], graph)


def _check(pipeline: Pipeline, taken: list[tuple[Snapshot, Unwound]], pid: int) -> None:
    if pipeline.ended and pipeline.ended.failure:
        raise pipeline.ended.failure
    if not taken:
        raise access.NoSuchProcess(pid)
    if not any(snapshot.was_copied for snapshot, _ in taken):
        raise NothingCopied()


def _place(snapshot: Snapshot, first: int) -> tuple[bool, int, bool, int]:
    return snapshot.pid != first, snapshot.pid, snapshot.tid != snapshot.pid, snapshot.tid
