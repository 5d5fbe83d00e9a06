"""A dump as text: first what is wrong, and then each thread."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gdbprof.analysis.busy_waits import busy_wait
from gdbprof.analysis.display import Display, frame_label, is_shown, stand_in
from gdbprof.analysis.file_names import names_among
from gdbprof.cli.terminal import styled
from gdbprof.cli.views.dump_idle import IdleThreads
from gdbprof.cli.views.task_tree import task_lines
from gdbprof.model.dumps import Dump, ThreadDump
from gdbprof.model.frames import Frame, Quality
from gdbprof.model.samples import Gil, State, Status
from gdbprof.model.snapshots import Variable
from gdbprof.model.waits import Holder
from gdbprof.output.crashes import headline
from gdbprof.output.text import printable
from gdbprof.waits.graph import WaitGraph

_LONGEST_LINE = 160
_LEADING_WAITS = 8
_ENDS = 150  # frames at each end of a crashed thread's stack, which may have overflowed
_GIL_WORDS = {Gil.HELD: "holds the GIL", Gil.WAITING: "waits for the GIL", Gil.ABSENT: "no GIL"}
_ROUTINE = ("time", "poll", "futex", "GIL", "SimpleQueue")


def dump_lines(
    dump: Dump, display: Display, graph: WaitGraph | None = None, every_thread: bool = False
) -> Iterator[str]:
    """Idle threads with equal stacks are printed once, unless `every_thread` is set."""
    names = names_among(frame for each in dump.threads for frame in each.stack)
    display = replace(display, file_names=names)
    idle = IdleThreads(() if every_thread else dump.threads, display, dump.crash)
    if lead := list(findings(dump, graph)):
        yield from [*lead, ""]
    crashed, process = dump.crash.tid if dump.crash else None, None
    for each in sorted(dump.threads, key=lambda each: each.thread.tid != crashed):
        if each.thread.process != process:
            if process:
                yield ""
            process = each.thread.process
            rank = "" if each.rank is None else f" (rank {each.rank})"
            yield styled(printable(f"Process {process.pid}{rank}: {process.command}"), "heading")
            yield f"Python {process.python}" if process.python else "No Python interpreter"
        if idle.is_printed_with_another(each):
            continue
        yield ""
        yield from _heading_lines(each, dump, graph)
        yield from (styled(printable(f"  {line}"), "dim") for line in idle.remarks(each))
        if not idle.has_earlier_stack(each):
            yield from _stack_lines(each, dump, display)
    if dump.notes:
        yield ""
        yield from (styled(printable(note), "warning") for note in dump.notes)


def findings(dump: Dump, graph: WaitGraph | None) -> Iterator[str]:
    """The crash, the cycles, and then the other waits that have a cause outside the thread."""
    if dump.crash:
        yield styled(printable(headline(dump)), "warning")
        if dump.crash.instruction:
            yield printable(f"  The instruction: {dump.crash.instruction}")
    for cycle in dump.cycles:
        yield f"{styled(cycle.title + ':', 'warning')} {printable(cycle.text)}."
        yield from (styled(printable(f"  {remark}"), "dim") for remark in cycle.remarks)
    if graph is None or dump.crash:
        return
    told = {thread for cycle in dump.cycles for thread in cycle.threads}
    others = [_who(each) for each in dump.threads if each.wait and _who(each) not in told]
    others = [who for who in others if graph.wait(who).kind not in _ROUTINE]
    telling = [who for who in others if graph.wait(who).holders or graph.wait(who).kernel_stack]
    pids = {each.thread.process.pid for each in dump.threads}
    chosen = others if dump.cycles or len(others) == len(dump.threads) else telling
    for who in sorted(chosen, key=lambda who: who not in telling)[:_LEADING_WAITS]:
        name = graph.name(who, who.pid if len(pids) == 1 else 0)
        yield printable(f"{name} waits {graph.sentence(who)}.")


def shown_frames(thread: ThreadDump, display: Display) -> list[tuple[Frame, tuple[Variable, ...]]]:
    pairs = zip(thread.stack, thread.locals, strict=True)
    return [pair for pair in pairs if is_shown(pair[0], display)] or [(stand_in(thread.stack), ())]


def _who(each: ThreadDump) -> Holder:
    return Holder(each.thread.process.pid, each.thread.tid)


def _heading_lines(each: ThreadDump, dump: Dump, graph: WaitGraph | None) -> Iterator[str]:
    name = f' "{printable(each.thread.name)}"' if each.thread.name else ""
    crash = dump.crash if dump.crash and dump.crash.tid == each.thread.tid else None
    state = f"got {crash.signal_name}" if crash else doing(each.status)
    yield styled(f"Thread {each.thread.tid}{name}", "heading") + f": {state}"
    if graph and each.wait and each.wait.kind != "time":
        yield printable(f"  It waits {graph.sentence(_who(each))}.")
    elif each.status.state is State.RUNNING and (spin := busy_wait(reversed(each.stack))):
        yield f"  It only spins: {spin.name}."


def _stack_lines(each: ThreadDump, dump: Dump, display: Display) -> Iterator[str]:
    crash = dump.crash and dump.crash.tid == each.thread.tid
    if each.quality is not Quality.EXACT and each.reason:
        doubt = f"{each.quality.value} ({each.reason.value}); `gdbprof explain` says why"
        yield styled(f"  This stack is {doubt}.", "warning")
    for function in each.wait.kernel_stack if each.wait else ():
        yield styled(printable(f"    {function} (kernel)"), "dim")
    frames = shown_frames(each, display)[::-1]
    for index, (frame, variables) in enumerate(frames):
        if crash and _ENDS <= index < len(frames) - _ENDS:
            yield from [f"    … {len(frames) - 2 * _ENDS:,} more (--json has all)"] * (
                index == _ENDS
            )
            continue
        style = "dim" if frame.plumbing else frame.kind.value
        yield "    " + styled(printable(frame_label(frame, display)), style)
        if text := dump.source.get((frame.file, frame.line)):
            yield styled(printable(f"      | {text[:_LONGEST_LINE]}"), "dim")
        for variable in variables:
            mark = styled("  (argument)", "dim") if variable.is_argument else ""
            equals = "=" if frame.library else " = "
            yield printable(f"        {variable.name}{equals}{variable.value}") + mark
    if each.tasks:
        yield ""
        yield from task_lines(each.tasks, display)


def doing(status: Status) -> str:
    state = (
        "in uninterruptible sleep" if status.state is State.UNINTERRUPTIBLE else status.state.value
    )
    if status.waits_for_cpu:
        state = "waiting for a CPU"
    parts = [
        f"{state} in {status.syscall}" if status.syscall else state,
        _GIL_WORDS.get(status.gil),
    ]
    return ", ".join(filter(None, [*parts, "collects garbage" * status.collecting]))
