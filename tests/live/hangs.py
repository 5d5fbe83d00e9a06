"""Dump a hung program only once every one of its threads has reached its last wait."""

import contextlib

import gdbprof
from gdbprof.arch import host_architecture
from gdbprof.linux import proc
from gdbprof.linux.threads import LiveThread
from tests.live.watching import wait_until

# The deadlock of the scene `locks` in tests/programs/hanging.py.
CYCLE = (
    "transfer waits for `bank.audit`, held by report, which waits for `accounts`, held by transfer"
)
ON_THE_WAY = ("nanosleep", "clock_nanosleep", "select", "pselect6")  # all that `time.sleep` uses


def is_at_rest(pid):
    """At one moment all threads, its children's too, slept in waits that time does not end soon."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        everyone = _threads(pid)
        threads = [stack.enter_context(contextlib.closing(LiveThread(*ids))) for ids in everyone]
        runs = [thread.run_count() for thread in threads]
        calls = [_call(thread) for thread in threads]
        has_run = runs != [thread.run_count() for thread in threads]
        is_on_the_way = any(not call or call in ON_THE_WAY for call in calls)
        return not (has_run or is_on_the_way) and everyone == _threads(pid)
    return False


def _threads(pid):
    return [(each, tid) for each in (pid, *proc.descendants(pid)) for tid in proc.threads(each)]


def _call(thread):
    """Empty for one that runs, is stopped or waits for the disk."""
    line = thread.sleep_line()
    is_asleep = line and thread.stat().state == "S"
    return host_architecture().syscall_name(int(line.split()[0])) if is_asleep else ""


def settled(target, **options):
    wait_until(lambda: is_at_rest(target.pid))
    return gdbprof.dump(target.pid, **options)


def waits_in(dump):
    return {each.thread.name: each.wait for each in dump.threads}
