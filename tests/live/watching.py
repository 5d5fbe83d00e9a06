"""Handshakes with running processes: wait for a condition, never for a time."""

import contextlib
import sys
import time
from pathlib import Path

from gdbprof.linux import proc
from gdbprof.model.errors import GdbprofError
from gdbprof.model.samples import RunFacts
from gdbprof.recording.reader import open_recording
from tests.live.profiles import Profile

GDBPROF = (sys.executable, "-m", "gdbprof")


def wait_until(condition, patience=90):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)
    return result


def profile_so_far(path):
    with contextlib.suppress(GdbprofError):  # not there yet
        return Profile(path)
    return None


def profile_facts(path):
    with contextlib.suppress(GdbprofError), open_recording(path) as recording:
        return recording.facts
    return RunFacts(rate=1)


def wait_for_stacks(path, *patterns, count=1):
    def look():
        profile = profile_so_far(path)
        return profile if profile and len(profile.matching(*patterns)) >= count else None

    return wait_until(look)


def descendants_named(pid, name):
    found = []
    for other in proc.descendants(pid):
        with contextlib.suppress(OSError):
            if (stat := proc.stat(other)).name == name and not stat.ended:
                found.append(other)
    return found


def has_ended(pid):
    try:
        return proc.stat(pid).ended
    except OSError:
        return True


def is_untouched(pid):
    """Alive, with no thread stopped or traced."""
    for tid in proc.threads(pid):
        with contextlib.suppress(OSError):
            status = proc.status(tid)
            if status["State"][0] in "Tt" or status["TracerPid"] != "0":
                return False
    return not has_ended(pid)


def answers(target):
    """For tests/programs/restless.py: has it made a whole round since being asked?"""
    target.stdin.write(b"?\n")
    target.stdin.flush()
    return target.stdout.readline() == b"alive\n"


def release(folder, *stages):
    """Let tests/programs/stages.py go on from these stages."""
    for stage in stages:
        Path(folder, f"{stage}.go").touch()
