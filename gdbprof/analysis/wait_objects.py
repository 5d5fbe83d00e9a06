"""The object that each waiting sample of a recording waits for.

Most samples record the object. A sample that does not takes the object of the other samples at the
same line and call, if those all agree, and is then marked as inferred. Otherwise the object is
named by the kind and the place that its stack shows.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable
from itertools import compress
from typing import NamedTuple

from gdbprof.analysis.forks import begins_worker, may_begin_worker
from gdbprof.analysis.mine import Mine
from gdbprof.analysis.wait_sites import GIL, Site, kind_of, site_of
from gdbprof.model.causes import REDACTED, Cause
from gdbprof.model.frames import Frame, Kind
from gdbprof.model.samples import Gil, State, Status
from gdbprof.recording.reader import RecordingReader

_UNQUOTED = ("socket", "file", "file lock", "disk", "pipe", "poll", "kernel", "buffered file")
_VOWEL = re.compile(r"[aeioAEIO]|RL")
_PHRASES = {
    GIL: "the GIL",
    "task": "other tasks",
    "threads": "the other threads' end",
    "stop": "the end of a stop",
    "disk": "the disk",
    "kernel": "the kernel",
    "futures": "futures",
}


class WaitObject(NamedTuple):
    kind: str
    name: str = ""  # the program's name for it, a peer, a path or a command
    via: str = ""  # the package that waits; or the call that does, if the object has no name

    @property
    def title(self) -> str:
        kind = self.kind
        if not self.name:
            kind = _PHRASES.get(kind) or f"{'an' if _VOWEL.match(kind) else 'a'} {kind}"
            return f"{kind} in {self.via}" if self.via else kind
        name = self.name if self.kind in _UNQUOTED else f"`{self.name}`"
        return f"{kind} {name} ({self.via})" if self.via else f"{kind} {name}"


class Waiting(NamedTuple):
    """What one sample waits for."""

    object: WaitObject
    site: Site
    cause: Cause | None  # its own, or that of the samples from which the object is inferred
    is_inferred: bool = False


def is_waiting(status: Status) -> bool:
    """True if a thread sleeps or wants the GIL. One that waits for a CPU is runnable instead."""
    return status.state is not State.RUNNING or status.gil is Gil.WAITING


class WaitObjects:
    def __init__(self, recording: RecordingReader, mine: Mine) -> None:
        self._recording, self._mine = recording, mine
        self._sites: dict[int, Site] = {}
        self._known: dict[tuple[Status, Cause | None, int], Waiting] = {}
        parents, frame_ids, frames = recording.tree
        tasks = {i for i, f in frames.items() if f.kind is Kind.MARKER and f.name[:6] == "[task "}
        self._awaiters = set(compress(parents, map(tasks.__contains__, frame_ids)))
        self._seen: defaultdict[Hashable, dict[WaitObject, Cause]] = defaultdict(dict)
        for status, cause, stack in self._looked_up():
            waiting = self._of(status, cause, stack)
            objects = self._seen[_place(waiting.site, status)]
            # Which of several locks with one name it was, and who had it, cannot be inferred.
            first = objects.setdefault(waiting.object, cause._replace(holder=0))
            if first.address != cause.address:
                objects[waiting.object] = first._replace(address=0)

    def of(self, status_id: int, merge: int) -> Waiting:
        """For a sample whose status `is_waiting`."""
        return self.of_stack(status_id, self._recording.merges.stacks[merge])

    def of_stack(self, status_id: int, stack: int) -> Waiting:
        recording = self._recording
        return self._of(recording.statuses[status_id], recording.causes[status_id], stack)

    def site(self, stack: int) -> Site:
        if stack not in self._sites:
            self._sites[stack] = site_of(self._own_frames(stack), self._mine)
        return self._sites[stack]

    def _looked_up(self) -> set[tuple[Status, Cause, int]]:
        recording, pairs = self._recording, set[tuple[int, int]]()
        causes = {status: cause for status, cause in recording.causes.items() if cause}
        for page in recording.columns() if causes else ():
            samples = zip(page.statuses, page.merges, strict=True)
            pairs.update(compress(samples, map(causes.__contains__, page.statuses)))
        stacks = recording.merges.stacks
        return {(recording.statuses[s], causes[s], stacks[merge]) for s, merge in pairs}

    def _of(self, status: Status, cause: Cause | None, stack: int) -> Waiting:
        if (key := (status, cause, stack)) not in self._known:
            self._known[key] = self._find(*key)
        return self._known[key]

    def _find(self, status: Status, cause: Cause | None, stack: int) -> Waiting:
        site, kind = self.site(stack), kind_of(self._recording.stack(stack), status)
        if kind in (GIL, "stop"):
            return Waiting(WaitObject(kind), site, None)
        if cause:
            kind = kind if cause.kind == "futex" else cause.kind
            name = "" if cause.name == REDACTED else cause.name
            return Waiting(
                WaitObject(kind, name, site.package if name else site.place), site, cause
            )
        if len(others := self._seen.get(_place(site, status), {})) == 1:
            ((found, cause),) = others.items()
            return Waiting(found, site, cause, is_inferred=found != (kind, "", site.place))
        if status.state is State.SUSPENDED and stack in self._awaiters:
            kind = "task"
        return Waiting(WaitObject(kind, "", site.place), site, None)

    def _own_frames(self, stack: int) -> list[Frame]:
        """A stack's frames, without those that a forked worker has inherited."""
        tree, found = self._recording.tree, []
        while stack:
            found.append(frame := tree.frames[tree.frame_ids[stack]])
            if may_begin_worker(frame) and begins_worker(tree, stack):
                break
            stack = tree.parents[stack]
        return found[::-1]


def _place(site: Site, status: Status) -> Hashable:
    return site, status.state, status.syscall
