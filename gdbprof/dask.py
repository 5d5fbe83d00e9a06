"""Profile every worker of a Dask cluster: `with gdbprof.dask.profile(client, "job.html"):`.

Each worker records itself on its own host. A recorder outlives a worker that dies, and another
worker on that host then brings its recording.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import os
import re
import tempfile
import time
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gdbprof.embedded import region
from gdbprof.embedded.labels import label
from gdbprof.embedded.reports import report
from gdbprof.model.errors import CannotWrite, GdbprofError

try:
    from dask.utils import key_split
    from distributed import WorkerPlugin
except ImportError:
    raise GdbprofError("Dask is not installed.", "Run: pip install 'gdbprof[dask]'") from None

__all__ = ["Job", "profile"]
_ORPHANS = 20.0  # seconds for the recorder of a worker that has died
_runs: dict[str, region.profile] = {}  # of this process, whose threads may be several workers


@dataclasses.dataclass
class Job:
    """Its files are there when the block has been left."""

    output: Path | None
    recordings: list[Path] = dataclasses.field(default_factory=list)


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
    """Each worker's recording goes beside `path`. Workers that join meanwhile are recorded too."""
    path, name = Path(path), f"gdbprof-{uuid.uuid4().hex}"
    if not os.access(path.parent, os.W_OK):
        raise CannotWrite(path, "its folder is missing or read-only")
    job = Job(None if path.suffix == ".gdbprof" else path)
    settings = {"rate": rate, "idle": idle, "native": native, "source": source}
    expected = dict(client.run(_whose_process).values())
    try:
        client.register_plugin(_Recording(name, settings), name=name)
        yield job
    finally:
        with contextlib.suppress(Exception):  # a worker may die in this very call
            client.unregister_worker_plugin(name)
        for host, brought in client.run(_bring, name, on_error="ignore").values():
            for worker, content in brought.items():
                pid = int(worker.rpartition("-")[2])
                expected.pop((host, pid), None)
                job.recordings.append(path.with_name(f"{path.stem}-worker-{worker}.gdbprof"))
                job.recordings[-1].write_bytes(content)
        job.recordings.sort()
        if expected:
            lost = ", ".join(sorted(expected.values()))
            warnings.warn(f"gdbprof has no recording of these workers: {lost}", stacklevel=3)
        if job.output and job.recordings:
            report(
                job.recordings,
                "-o",
                str(job.output),
                *["--source"] * (source and path.suffix == ".html"),
            )


class _Recording(WorkerPlugin):  # type: ignore[misc]
    def __init__(self, name: str, settings: dict[str, Any]) -> None:
        self.name, self._settings = name, settings

    async def setup(self, worker: Any) -> None:
        execute = worker.execute

        async def labelled(key: Any, **named: Any) -> Any:
            with label(task=key_split(key)):  # the worker runs a task in a copy of this context
                return await execute(key, **named)

        worker.execute = labelled
        if self.name not in _runs:
            path = _folder(self.name) / f"{_name_of(worker)}-{os.getpid()}.gdbprof"
            path.parent.mkdir(mode=0o700, exist_ok=True)
            run = _runs[self.name] = region.profile(path, **self._settings)
            await asyncio.to_thread(region.with_settings(run, group_by=["task"]).start)

    async def teardown(self, worker: Any) -> None:
        vars(worker).pop("execute", None)
        if run := _runs.pop(self.name, None):
            await asyncio.to_thread(run.stop)


def _folder(name: str) -> Path:
    return Path(tempfile.gettempdir(), f"{name}-{os.getuid()}")


def _name_of(dask_worker: Any) -> str:
    return re.sub(r"[^\w.]+", "_", str(dask_worker.name))[:80]


def _whose_process(dask_worker: Any) -> tuple[tuple[str, int], str]:
    """Workers that are threads of one process share a recording, under the name of any."""
    return (os.uname().nodename, os.getpid()), _name_of(dask_worker)


async def _bring(name: str) -> tuple[str, dict[str, bytes]]:
    return os.uname().nodename, await asyncio.to_thread(_take_recordings, _folder(name))


def _take_recordings(folder: Path) -> dict[str, bytes]:
    """All on this host that no other worker has taken."""
    from gdbprof.recording.claim import is_claimed

    found, deadline = {}, time.monotonic() + _ORPHANS
    for path in sorted(folder.glob("*.gdbprof")):
        while is_claimed(path) and time.monotonic() < deadline:
            time.sleep(0.05)
        with contextlib.suppress(FileNotFoundError):
            mine = path.rename(path.with_suffix(f".{uuid.uuid4().hex}"))
            found[path.stem] = mine.read_bytes()
            mine.unlink()
    with contextlib.suppress(OSError):
        folder.rmdir()
    return found
