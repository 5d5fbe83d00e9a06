"""What profiling a job on Dask and on Ray have in common.

Recorders write into a private folder on their own hosts. When the block is left, the recordings are
fetched over the cluster's own connections, and are added up like the ranks of a job.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import tempfile
import time
import uuid
from collections.abc import Collection
from pathlib import Path

from gdbprof.embedded.commands import report
from gdbprof.embedded.warning import warn
from gdbprof.model.errors import CannotWrite, GdbprofError

_ORPHANS = 20.0  # seconds for the recorder of a worker that has died


@dataclasses.dataclass
class Job:
    """The files of a cluster's profile. They exist once the `with` block has ended."""

    output: Path | None
    recordings: list[Path] = dataclasses.field(default_factory=list)


class RecordingCollector:
    """Store a cluster's recordings on the client. After the block, a failure only warns."""

    def __init__(self, path: str | os.PathLike[str], source: bool, kind: str) -> None:
        """`kind` is what each recording is of: a worker or a node."""
        self._path, self._kind = Path(path), kind
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise CannotWrite(path, error.strerror or str(error)) from None
        if not os.access(self._path.parent, os.W_OK):
            raise CannotWrite(path, "its folder is read-only")
        if self._path.is_dir():
            raise GdbprofError(f"{path} is a folder.", "Name a file, such as job.html.")
        self._folder = self._path.parent.absolute()
        self._flags = ["--source"] * (source and self._path.suffix == ".html")
        self.name = f"gdbprof-{uuid.uuid4().hex}"  # of this profile, on the cluster
        self.job = Job(None if self._path.suffix == ".gdbprof" else self._path)

    def keep(self, recordings: dict[str, bytes]) -> None:
        for name, content in recordings.items():
            path = self._here(f"{self._path.stem}-{self._kind}-{safe_name(name)}.gdbprof")
            try:
                path.write_bytes(content)
            except OSError as error:
                warn(f"gdbprof cannot write {path}: {error.strerror}.")
            else:
                self.job.recordings.append(path)

    def finish(self, missing: Collection[str]) -> None:
        """Write the output, and warn of the `missing` workers or nodes, which sent no recording."""
        job = self.job
        job.recordings.sort()
        if missing:
            warn(f"gdbprof has no recording of these {self._kind}s: {', '.join(sorted(missing))}")
        if job.output and job.recordings:
            job.output = self._here(job.output.name)
            try:
                report(job.recordings, "-o", str(job.output), *self._flags)
            except GdbprofError as error:
                warn(f"gdbprof has the recordings, but could not write {job.output}. {error}")

    def _here(self, name: str) -> Path:
        """A path as the user gave it, unless the block has changed the current directory."""
        is_same = self._path.parent.absolute() == self._folder
        return (self._path.parent if is_same else self._folder) / name


def safe_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text)


def recording_path(profile: str, name: str) -> Path:
    """Where a recorder on this host writes."""
    _folder(profile).mkdir(mode=0o700, exist_ok=True)
    return _folder(profile) / f"{name}.gdbprof"


def take_recordings(profile: str) -> dict[str, bytes]:
    """Read and delete all of a profile's recordings on this host that nobody else has taken."""
    from gdbprof.recording.claim import is_claimed

    found, deadline = {}, time.monotonic() + _ORPHANS
    for path in sorted(_folder(profile).glob("*.gdbprof")):
        while is_claimed(path) and time.monotonic() < deadline:
            time.sleep(0.05)
        with contextlib.suppress(FileNotFoundError):
            mine = path.rename(path.with_suffix(f".{uuid.uuid4().hex}"))
            found[path.stem] = mine.read_bytes()
            mine.unlink()
    with contextlib.suppress(OSError):
        _folder(profile).rmdir()
    return found


def _folder(profile: str) -> Path:
    return Path(tempfile.gettempdir(), f"{profile}-{os.getuid()}")
