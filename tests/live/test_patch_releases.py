"""The oldest and the newest patch release of each version, without their debug information."""

import json

import pytest

from gdbprof.linux import proc
from tests.live import machine
from tests.live.binaries import Copy, assert_sandwich, strip
from tests.live.watching import wait_until

# Between these, members have moved that no build publishes.
MOVED = ["python=3.13", "python=3.14.0", "python-freethreading=3.13"]
OTHERS = [f"python=3.{minor}{patch}" for minor in range(8, 16) for patch in ("", ".0")]
RELEASES = MOVED + [
    pytest.param(each, marks=pytest.mark.extended) for each in OTHERS if each not in MOVED
]
TASKS = """
import asyncio

async def waiter():
    await asyncio.Event().wait()

async def main():
    task = asyncio.create_task(waiter())
    await asyncio.sleep(0)
    print("ready", flush=True)
    await task

asyncio.run(main())
"""


@pytest.mark.timeout(900)
@pytest.mark.parametrize("release", RELEASES)
def test_stacks_and_tasks(start, spawn, record, layers, tmp_path, release):
    copy = Copy(machine.conda_python(release), tmp_path / "copy")
    strip(copy.holder)
    assert_sandwich(record(start("sandwich.py", layers, **copy.options), ["c_leaf"], count=3))
    target = spawn([copy.python, "-c", TASKS], env=copy.env)
    assert target.stdout.readline() == b"ready\n"
    profile = record(target, ["waiter"], count=2, idle=True, tasks=True, native=False)
    assert not [note for note in profile.facts.notes if "layout" in note]


@pytest.mark.parametrize(
    ("field", "shift", "note"),
    [("thread.tasks", -8, "may hide: asyncio tasks"), ("thread.loop", 0, "could not be found")],
)
def test_an_offset_that_has_moved_is_told_of(spawn, gdbprof, tmp_path, field, shift, note):
    python, path = machine.python("3.14"), tmp_path / "layout.json"
    layout = json.loads(gdbprof("layout", python).stdout)
    offsets = layout["offsets"]
    offsets[field] = offsets[field] + shift if shift else offsets["thread.task"]
    path.write_text(json.dumps(layout))
    target = spawn([python, "-c", TASKS])
    assert target.stdout.readline() == b"ready\n"
    wait_until(lambda: proc.stat(target.pid).state == "S")
    done = gdbprof("dump", "--async", "--no-native", "--json", "--layout", path, "-p", target.pid)
    assert note in " ".join(json.loads(done.stdout)["notes"])
