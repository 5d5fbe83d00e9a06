"""Profile every worker of a Ray cluster: `with gdbprof.ray.profile("job.html"):`.

Ray has no way to run code in workers that exist already. So an actor on each node profiles itself
together with the other children of the node's raylet, which are the workers. The driver owns these
actors, so Ray kills them if it dies, and a recorder ends with its actor.
"""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gdbprof.embedded import permission, region
from gdbprof.embedded.cluster import Job, RecordingCollector
from gdbprof.linux import access, proc
from gdbprof.model.errors import GdbprofError

try:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError:
    raise GdbprofError("Ray is not installed.", "Run: pip install 'gdbprof[ray]'") from None

__all__ = ["Job", "profile"]
_POLL_INTERVAL = 1.0  # seconds between two checks for new nodes
_TIMEOUT = 300.0  # seconds for a node to start or finish its recording
_AGENT = re.compile(r"ray::\w+Agent|ray/(?:dashboard/agent|_private/runtime_env/agent/main)\.py")


@contextlib.contextmanager
def profile(
    path: str | os.PathLike[str],
    *,
    rate: float = 100,
    idle: bool = False,
    native: bool = True,
    source: bool = False,
) -> Iterator[Job]:
    """Profile every node, including those that join. The recordings go beside `path`."""
    collector = RecordingCollector(path, source, "node")
    if not ray.is_initialized():
        raise GdbprofError("Ray is not running.", "Call ray.init() before gdbprof.ray.profile().")
    settings = {"rate": rate, "idle": idle, "native": native, "source": source}
    with contextlib.closing(_Nodes(collector.name, settings)) as nodes:
        nodes.start()
        try:
            yield collector.job
        finally:
            recordings, missing = nodes.stop()
            collector.keep(recordings)
            collector.finish(missing)


class _Nodes:
    """The driver's side: an actor for each node, and a thread that looks for new nodes."""

    def __init__(self, profile: str, settings: dict[str, Any]) -> None:
        self._profile, self._settings = profile, settings
        self._class = ray.remote(num_cpus=0)(GdbprofRecorder)
        self._actors: dict[str, Any] = {}  # by the name of the node
        self._starts: dict[str, Any] = {}  # the results of their `begin`
        self._is_over = threading.Event()
        self._poller = threading.Thread(target=self._poll_for_nodes, name="gdbprof", daemon=True)

    def start(self) -> None:
        """Returns once every node is being sampled."""
        self._add_new()
        ray.wait(list(self._starts.values()), num_returns=len(self._starts), timeout=_TIMEOUT)
        for name, started in self._starts.items():
            if failure := _result(started, timeout=0.1):
                raise GdbprofError(
                    f"Ray's node {name} cannot be profiled: {failure.problem}", failure.remedy
                )
        self._poller.start()

    def stop(self) -> tuple[dict[str, bytes], list[str]]:
        """The recordings, and the nodes that have none, each with the reason."""
        self._stop_polling()
        recordings: dict[str, bytes] = {}
        if not ray.is_initialized():  # a call would start a new cluster
            return recordings, [f"{name} (Ray was shut down)" for name in self._actors]
        missing = []
        for name, ended in {name: each.end.remote() for name, each in self._actors.items()}.items():
            if isinstance(result := _result(ended, _TIMEOUT), GdbprofError):
                missing.append(f"{name} ({result.problem})")
            else:
                recordings[name] = result
        return recordings, missing

    def close(self) -> None:
        self._stop_polling()
        for actor in self._actors.values() if ray.is_initialized() else ():
            with contextlib.suppress(Exception):
                ray.kill(actor)

    def _add_new(self) -> None:
        for node in ray.nodes():
            name = f"{node['NodeManagerHostname']}-{node['NodeID'][:8]}"
            if node["Alive"] and name not in self._actors:
                there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
                actor = self._actors[name] = self._class.options(scheduling_strategy=there).remote()
                self._starts[name] = actor.begin.remote(self._profile, self._settings)

    def _poll_for_nodes(self) -> None:
        while not self._is_over.wait(_POLL_INTERVAL) and ray.is_initialized():
            with contextlib.suppress(Exception):  # the cluster's head may be away for a moment
                self._add_new()

    def _stop_polling(self) -> None:
        self._is_over.set()
        if self._poller.ident:
            self._poller.join()


def _result(reference: Any, timeout: float) -> Any:
    """What a method of the actor has returned, or else a GdbprofError."""
    try:
        return ray.get(reference, timeout=timeout)
    except ray.exceptions.GetTimeoutError:
        return GdbprofError("it did not answer in time.", "See `ray status` and the node's logs.")
    except Exception as error:
        lines = str(error).strip().splitlines() or [type(error).__name__]
        return GdbprofError(lines[-1], "Each node needs gdbprof in Ray's environment, and gdb.")


class GdbprofRecorder:
    """The actor. It returns its errors, since Ray would wrap and log those that it raised."""

    def __init__(self) -> None:
        self._run: region.profile | None = None
        self._failure: GdbprofError | None = None

    def begin(self, profile: str, settings: dict[str, Any]) -> GdbprofError | None:
        raylet = int(os.environ.get("RAY_RAYLET_PID", os.getppid()))
        path = Path(tempfile.gettempdir(), f"{profile}-{raylet}.gdbprof")
        run = region.with_settings(
            region.profile(path, **settings),
            is_disposable=True,
            children_of=raylet,
            left_out=[os.getpid(), *_agents(raylet)],
            group_by=["task", "actor"],
        )
        try:
            _check_permission()
            self._run = run.start()
        except GdbprofError as error:
            self._failure = error
        return self._failure

    def end(self) -> bytes | GdbprofError | None:
        if not (self._run and self._run.recording):
            return self._failure
        self._run.stop()
        try:
            return self._run.recording.read_bytes()
        finally:
            self._run.recording.unlink(missing_ok=True)


def _check_permission() -> None:
    """Check that the workers allow tracing. Their setup hook has also run in this actor."""
    if access.needs_ancestry() and not permission.allows_anyone():
        raise GdbprofError(
            "kernel.yama.ptrace_scope is 1, so Ray's workers must allow gdbprof to read them.",
            'Use ray.init(runtime_env={"worker_process_setup_hook": "gdbprof.allow_attach"}).',
        )


def _agents(raylet: int) -> Iterator[int]:
    """The raylet's children that are not workers."""
    for pid in proc.descendants(raylet):
        with contextlib.suppress(OSError):
            if _AGENT.search(proc.command(pid)):
                yield pid
