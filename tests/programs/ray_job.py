"""ray_job.py: profile tasks and actors on two nodes; then a second driver dies in its block."""

import asyncio
import glob
import os
import sys
import tempfile
import time

import ray
from ray.cluster_utils import Cluster

import gdbprof
import gdbprof.ray


def recordings():
    return glob.glob(f"{tempfile.gettempdir()}/gdbprof-*.gdbprof")


def spin_until_sampled(name):
    while True:
        sum(range(3_000_000))
        for path in recordings():
            try:
                with gdbprof.open_recording(path) as recording:
                    stacks = (each.stack for each in recording.samples())
                    if sum(any(f.name == name for f in stack) for stack in stacks) >= 10:
                        return
            except gdbprof.GdbprofError:  # it is only being made
                pass


@ray.remote
def crunch():
    spin_until_sampled("crunch")


@ray.remote(resources={"late": 1})
def latecomer():
    spin_until_sampled("latecomer")


@ray.remote(max_retries=0)
def doomed():
    spin_until_sampled("doomed")
    os.kill(os.getpid(), 9)


@ray.remote(num_cpus=0)
class Model:
    async def predict(self):
        await asyncio.sleep(0)
        spin_until_sampled("predict")

    def ready(self):
        pass


if sys.argv[1:]:
    ray.init(sys.argv[1])
    with gdbprof.ray.profile("never.html", native=False):
        assert recordings()
        os.kill(os.getpid(), 9)

small = {"num_cpus": 1, "object_store_memory": 100_000_000}
cluster = Cluster(initialize_head=True, head_node_args={**small, "include_dashboard": False})
try:
    ray.init(cluster.address)
    model = Model.remote()
    ray.get(model.ready.remote())
    with gdbprof.ray.profile("job.html", rate=20) as job:
        ray.get([crunch.remote(), model.predict.remote()])
        ray.wait([doomed.remote()])
        cluster.add_node(resources={"late": 1}, **small)
        ray.get(latecomer.remote())
    assert len(job.recordings) == 2 and not recordings()
    assert os.spawnl(os.P_WAIT, sys.executable, sys.executable, __file__, cluster.address) == -9
    while recordings():
        time.sleep(0.1)
finally:
    ray.shutdown()
    cluster.shutdown()
