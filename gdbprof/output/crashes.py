"""Describe a crash in one sentence."""

from __future__ import annotations

import signal

from gdbprof.model.dumps import Dump


def headline(dump: Dump) -> str:
    crash = dump.crash
    assert crash
    names = (each.thread.name for each in dump.threads if each.thread.tid == crash.tid)
    name = next(names, "")
    text = f'Thread {crash.tid} "{name}"' if name else f"Thread {crash.tid}"
    meaning = signal.strsignal(crash.signal) if 0 < crash.signal < signal.NSIG else "unknown"
    text += f" got signal {crash.signal} ({meaning}), {crash.signal_name}"
    text += f", in {crash.place}" * bool(crash.place)
    text += "" if crash.address is None else f", at address {crash.address:#x}"
    return f"{text}: {crash.cause}." if crash.cause else f"{text}."
