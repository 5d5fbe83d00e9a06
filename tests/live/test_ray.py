"""Ray's workers are recorded from an actor beside them, and labelled by Ray's own variables."""

import os
import sys

import pytest

from tests.live.profiles import Profile
from tests.live.ray_jobs import run_ray_job
from tests.live.watching import has_ended, wait_until

SIBLINGS = """
import os, sys, time, gdbprof
from gdbprof.embedded.region import with_settings
def worker(): time.sleep(999)
def newcomer(): time.sleep(999)
def agent(): time.sleep(999)
def actor():
    left_out = [os.getpid(), pid]
    run = gdbprof.profile("node.gdbprof", idle=True, native=False)
    with_settings(run, is_disposable=True, children_of=os.getppid(), left_out=left_out).start()
    print(os.getpid(), run._recorder.pid, flush=True)
    time.sleep(999)
for child in worker, agent, actor:
    pid = os.fork() or child()
input()
os.fork() or newcomer()
time.sleep(999)
"""


def test_a_process_records_its_siblings_and_leaves_nothing_when_it_dies(spawn, tmp_path):
    raylet, path = spawn([sys.executable, "-c", SIBLINGS]), tmp_path / "node.gdbprof"
    actor, recorder = map(int, raylet.stdout.readline().split())
    raylet.stdin.write(b"\n")
    raylet.stdin.flush()
    wait_until(lambda: Profile(path).matching("worker") and Profile(path).matching("newcomer"))
    assert len({stack.sample.thread.process.pid for stack in Profile(path).stacks}) == 2
    os.kill(actor, 9)
    wait_until(lambda: has_ended(recorder))
    assert not path.exists()


@pytest.mark.extended
@pytest.mark.timeout(900)
def test_a_real_cluster_with_a_late_node_a_dying_worker_and_a_dying_driver(spawn, tmp_path):
    run_ray_job(spawn, "ray_job.py", "ray", os.environ)
    stacks = [each for path in tmp_path.glob("job-node-*") for each in Profile(path).stacks]
    expected = {name: {"task": name} for name in ("crunch", "doomed", "latecomer")}
    for name, labels in (expected | {"predict": {"actor": "Model"}}).items():
        found = [stack.sample.labels for stack in stacks if stack.holds(name)]
        assert found and found == [labels] * len(found), name
    assert not any("Agent" in stack.sample.thread.process.command for stack in stacks)
    assert "[task=crunch]" in (tmp_path / "job.html").read_text()
