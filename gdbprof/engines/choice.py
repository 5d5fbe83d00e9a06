"""Choose the engine for what is to be read."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence

from gdbprof.arch import host_architecture
from gdbprof.engines.core import CoreEngine, CoreFile
from gdbprof.engines.engine import Engine, SamplingOptions
from gdbprof.engines.launch import StartedCommand
from gdbprof.engines.probe.client import ProbeEngine
from gdbprof.linux import access
from gdbprof.model.errors import GdbprofError

Source = int | Sequence[str] | CoreFile  # a pid, a command to start, or a core
_log = logging.getLogger(__name__)


def open_engine(
    source: Source, options: SamplingOptions, environment: Mapping[bytes, bytes] | None = None
) -> Engine:
    """`environment` is a command's."""
    if isinstance(source, CoreFile):
        _log.info("engine: core, since a core file is to be read")
        return CoreEngine(source, options)
    host_architecture()
    _log.info("engine: ptrace, the one for a live process")
    if isinstance(source, int):
        access.check_process(source)
        return ProbeEngine(source, options)
    if isinstance(source, str) or not source:
        raise GdbprofError("There is no command to run.", "Give it as a list of words.")
    return ProbeEngine(StartedCommand(source, environment), options)
