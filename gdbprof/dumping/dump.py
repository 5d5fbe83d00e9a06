"""Every thread's stack at one moment, from live processes or a core file, and why they wait."""

from __future__ import annotations

import contextlib
import dataclasses
import socket
import time
from collections.abc import Iterable
from typing import NamedTuple

from gdbprof.dumping.thread_dumps import crashed, source_lines, thread_dump
from gdbprof.engines.choice import Several, Source
from gdbprof.engines.engine import Remote
from gdbprof.linux import access
from gdbprof.linux.ranks import rank_of
from gdbprof.linux.threads import LiveThread
from gdbprof.model.dumps import Dump
from gdbprof.model.errors import GdbprofError, NothingCopied
from gdbprof.model.frames import Reason
from gdbprof.model.log import ignored
from gdbprof.model.samples import State
from gdbprof.model.snapshots import CutCall, Fatal, Image, Note, Snapshot
from gdbprof.model.waits import Blockage, Cycle, Holder
from gdbprof.pipeline.options import Options
from gdbprof.pipeline.pipeline import Pipeline, Unwound
from gdbprof.waits.cycles import described
from gdbprof.waits.graph import WaitGraph
from gdbprof.waits.interpreter_locks import POLLING
from gdbprof.waits.process import Seen
from gdbprof.waits.threads import wait_graph

SECOND_LOOK = 0.5  # seconds in which no thread of a deadlock may run


class Examined(NamedTuple):
    dump: Dump
    stacks: list[Unwound]  # for each thread, the Python and native stacks that were merged
    graph: WaitGraph


def take_dump(source: Source, options: Options) -> tuple[Dump, list[Unwound]]:
    """Take a dump. A live process's threads are copied in turn, within a few milliseconds."""
    return _look(source, options)[:2]


def examine(source: Source, options: Options) -> Examined:
    """A dump with its waits, and with the cycles among them that a second look confirms.

    Threads are not read at one moment, so a busy program can seem to have a cycle.
    """
    options = dataclasses.replace(options, waits=True)
    dump, stacks, graph = _look(source, options)
    cycles, moved, failure = graph.cycles(), set[Holder](), ""
    if cycles and isinstance(source, int | Several | Remote):
        involved = set[Holder]().union(*map(graph.involved, cycles))
        blocked = involved & (graph.stuck | graph.blocked_for_good())
        still = [thread for thread in blocked if graph.wait(thread).kind not in POLLING]
        before = _run_counts(() if isinstance(source, Remote) else still)
        time.sleep(SECOND_LOOK)
        moved = {thread for thread, _ in before.items() - _run_counts(before).items()}
        watched = blocked.union(*cycles)
        try:
            later = _second_look(source, options, watched)
            changed = {thread for thread in watched if _differs(graph, later, thread)}
        except GdbprofError as error:
            failure = error.problem  # only a thread that has ended is known not to be stuck
            changed = set() if isinstance(source, Remote) else watched - set(_run_counts(watched))
        cycles = [cycle for cycle in cycles if changed.isdisjoint(cycle)]
        moved |= changed
    judged = [described(graph, cycle, moved) for cycle in cycles]
    judged = [_unconfirmed(cycle, failure) for cycle in judged] if failure else judged
    judged.sort(key=lambda cycle: (not cycle.is_deadlock, not cycle.is_probable))
    return Examined(dataclasses.replace(dump, cycles=tuple(judged)), stacks, graph)


def _second_look(source: Source, options: Options, watched: set[Holder]) -> WaitGraph:
    dump, _, graph = _look(source, dataclasses.replace(options, locals=False, source=False))
    for each in dump.threads:
        who = Holder(each.thread.process.pid, each.thread.tid)
        is_lost = each.reason in (Reason.NOT_COPIED, Reason.INTERNAL_ERROR) and not each.wait
        if who in watched and is_lost and each.status.state is not State.RUNNING:
            raise GdbprofError(f"Thread {who.tid} could not be copied.", "Try again.")
    return graph


def _unconfirmed(cycle: Cycle, failure: str) -> Cycle:
    remark = f"The second look, which would confirm the cycle, failed: {failure.splitlines()[0]}"
    return dataclasses.replace(
        cycle,
        is_deadlock=False,
        is_probable=cycle.is_deadlock or cycle.is_probable,
        remarks=(remark, *cycle.remarks),
    )


def _differs(first: WaitGraph, second: WaitGraph, thread: Holder) -> bool:
    return thread not in second.waiters or second.waiters[thread].wait != first.wait(thread)


def _run_counts(threads: Iterable[Holder]) -> dict[Holder, bytes]:
    found = {}
    for each in threads:
        with ignored(OSError), contextlib.closing(LiveThread(each.pid, each.tid)) as thread:
            found[each] = thread.run_count()
    return found


def _look(source: Source, options: Options, lacking: frozenset[int] = frozenset()) -> Examined:
    """Take one dump. It is retaken if sleeping threads need registers that only a stop shows."""
    taken: list[tuple[Snapshot, Unwound]] = []
    is_local, fatal, crash = isinstance(source, int | Several), None, None
    with contextlib.closing(Pipeline(source, options, once=True, lacking=lacking)) as pipeline:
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
        if pipeline.lacking and not lacking:
            pipeline.close()
            return _look(source, options, frozenset(pipeline.lacking))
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
