"""Convert a dump to the plain data that `dump --json` prints."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from gdbprof.analysis.display import Display
from gdbprof.cli.views.dump_text import shown_frames
from gdbprof.cli.views.task_tree import task_data
from gdbprof.model.dumps import Dump, ThreadDump
from gdbprof.pipeline.options import Options


def dump_data(dump: Dump, display: Display, options: Options) -> dict[str, Any]:
    crash = dump.crash and {**asdict(dump.crash), "signal_name": dump.crash.signal_name}
    return {
        "threads": [_thread_data(thread, display, options) for thread in dump.threads],
        "notes": dump.notes,
        "host": dump.host,
        "deadlock": dump.is_deadlocked,
        "cycles": [asdict(cycle) for cycle in dump.cycles],
        "crash": crash,
    }


def _thread_data(each: ThreadDump, display: Display, options: Options) -> dict[str, Any]:
    process, status = each.thread.process, each.status
    frames = []
    for frame, variables in shown_frames(each, display):
        frames.append({**frame._asdict(), "kind": frame.kind.value})
        if options.locals or variables:
            frames[-1]["locals"] = [variable._asdict() for variable in variables]
    return {
        "pid": process.pid,
        "command": process.command,
        "python": process.python,
        "tid": each.thread.tid,
        "name": each.thread.name,
        "state": status.state.value,
        "syscall": status.syscall,
        "gil": status.gil.value,
        "collecting": status.collecting,
        "waits_for_cpu": status.waits_for_cpu,
        "quality": each.quality.value,
        "reason": each.reason.value if each.reason else None,
        "rank": each.rank,
        "wait": each.wait and asdict(each.wait),
        "frames": frames,
        **({"tasks": task_data(each.tasks)} if options.tasks else {}),
    }
