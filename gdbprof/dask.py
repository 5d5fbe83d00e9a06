"""Profile every worker of a Dask cluster: `with gdbprof.dask.profile(client, "job.html"):`.

Each worker records itself on its own host. A recorder outlives a worker that dies, and another
worker on that host then sends its recording. If the client dies, the scheduler stops them all.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

from gdbprof.embedded import region
from gdbprof.embedded.cluster import Job, RecordingCollector, recording_path, take_recordings
from gdbprof.embedded.labels import label
from gdbprof.embedded.warning import warn
from gdbprof.model.errors import GdbprofError

try:
    from dask.utils import key_split
    from distributed import SchedulerPlugin, WorkerPlugin
    from distributed.protocol.pickle import dumps
except ImportError:
    raise GdbprofError("Dask is not installed.", "Run: pip install 'gdbprof[dask]'") from None

__all__ = ["Job", "profile"]
_profiles: dict[str, region.profile] = {}  # of this process, whose threads may be several workers
_endings: set[asyncio.Task[None]] = set()  # the scheduler's loop keeps only weak references


@contextlib.contextmanager
def profile(
    client: Any,
    path: str | os.PathLike[str],
    *,
    rate: float = 100,
    idle: bool = False,
    native: bool = True,
    source: bool = False,
) -> Iterator[Job]:
    """Profile every worker, including those that join. The recordings go beside `path`."""
    collector = RecordingCollector(path, source, "worker")
    name, settings = (
        collector.name,
        {"rate": rate, "idle": idle, "native": native, "source": source},
    )
    expected = dict(client.run(_whose_process).values())
    client.register_plugin(_EndWithClient(name, client.id), name=name)
    try:
        client.register_plugin(_Recording(name, settings), name=name)
    except BaseException:
        _stop(client, name)
        raise
    try:
        yield collector.job
    finally:
        for host, fetched in _stop(client, name):
            collector.keep(fetched)
            for worker in fetched:
                expected.pop((host, int(worker.rpartition("-")[2])), None)
        collector.finish(list(expected.values()))


def _stop(client: Any, name: str) -> list[tuple[str, dict[str, bytes]]]:
    """End the recordings, and fetch them: for each worker, its host and the files that it sent."""
    with contextlib.suppress(Exception):  # a worker may die in this very call
        client.unregister_worker_plugin(name)
    fetched = []
    try:
        fetched = list(client.run(_fetch, name, on_error="ignore").values())
        client.unregister_scheduler_plugin(name)
    except Exception as error:
        warn(f"gdbprof has lost the connection to Dask's scheduler: {error}")
    return fetched


class _EndWithClient(SchedulerPlugin):  # type: ignore[misc]
    """Remove the workers' plugin when the client goes. The scheduler would keep it for ever."""

    def __init__(self, name: str, client: str) -> None:
        self.name, self._client = name, client

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client:
            scheduler.remove_plugin(self.name)
            _endings.add(ending := asyncio.create_task(self._end(scheduler)))
            ending.add_done_callback(_endings.discard)

    async def _end(self, scheduler: Any) -> None:
        with contextlib.suppress(Exception):  # it was not registered yet, or a worker has died
            await scheduler.unregister_worker_plugin(None, name=self.name)
        discard = {"op": "run", "function": dumps(_discard), "args": dumps((self.name,))}
        await scheduler.broadcast(msg=discard, on_error="ignore")


class _Recording(WorkerPlugin):  # type: ignore[misc]
    def __init__(self, name: str, settings: dict[str, Any]) -> None:
        self.name, self._settings = name, settings

    async def setup(self, worker: Any) -> None:
        if not isinstance(worker.execute, _Labelling):
            worker.execute = _Labelling(worker)
        worker.execute.profiles.add(self.name)
        if self.name not in _profiles:
            path = recording_path(self.name, f"{_name_of(worker)}-{os.getpid()}")
            run = _profiles[self.name] = region.profile(path, **self._settings)
            await asyncio.to_thread(region.with_settings(run, group_by=["task"]).start)

    async def teardown(self, worker: Any) -> None:
        if isinstance(labelling := worker.execute, _Labelling):
            labelling.profiles.discard(self.name)
            if not labelling.profiles:
                worker.execute = labelling.execute
        if run := _profiles.pop(self.name, None):
            await asyncio.to_thread(run.stop)


class _Labelling:
    """Stands in for a worker's `execute`, for as long as any profile is running."""

    def __init__(self, worker: Any) -> None:
        self.execute, self.profiles = worker.execute, set[str]()

    async def __call__(self, key: Any, **named: Any) -> Any:
        with label(task=key_split(key)):  # the worker runs a task in a copy of this context
            return await self.execute(key, **named)


def _name_of(dask_worker: Any) -> str:
    return re.sub(r"[^\w.]+", "_", str(dask_worker.name))[:80]


def _whose_process(dask_worker: Any) -> tuple[tuple[str, int], str]:
    """A worker's process and name. Workers that are threads of one process share a recording."""
    return (os.uname().nodename, os.getpid()), _name_of(dask_worker)


async def _fetch(name: str) -> tuple[str, dict[str, bytes]]:
    return os.uname().nodename, await asyncio.to_thread(take_recordings, name)


async def _discard(name: str) -> None:
    await _fetch(name)
