"""A sampling profiler for CPython that shows Python and native frames in their true order.

The names in `__all__` are the library, and are kept from release to release. Everything in the
package's modules is private. Each name is imported on first use, so that commands start fast.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from gdbprof.version import VERSION as __version__

if TYPE_CHECKING:
    from gdbprof.api import Recording, dump, dump_core, open_recording, record
    from gdbprof.comparison.findings import Comparison, Verdict
    from gdbprof.comparison.judgement import compare
    from gdbprof.engines.engine import Remote
    from gdbprof.model.dumps import Crash, Dump, ThreadDump
    from gdbprof.model.errors import GdbprofError
    from gdbprof.model.frames import Frame, Kind, Quality, Reason
    from gdbprof.model.samples import Gil, Process, RunFacts, Sample, State, Status, Thread
    from gdbprof.model.snapshots import Variable
    from gdbprof.model.waits import Cycle, Holder, Wait

__all__ = [
    "Comparison",
    "Crash",
    "Cycle",
    "Dump",
    "Frame",
    "GdbprofError",
    "Gil",
    "Holder",
    "Kind",
    "Process",
    "Quality",
    "Reason",
    "Recording",
    "Remote",
    "RunFacts",
    "Sample",
    "State",
    "Status",
    "Thread",
    "ThreadDump",
    "Variable",
    "Verdict",
    "Wait",
    "__version__",
    "compare",
    "dump",
    "dump_core",
    "open_recording",
    "record",
]
_HOMES = (
    "model.errors",
    "model.frames",
    "model.samples",
    "model.snapshots",
    "model.waits",
    "model.dumps",
    "api",
    "comparison.judgement",
)

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name):
        for home in _HOMES if name in __all__ else ():
            module = importlib.import_module(f"gdbprof.{home}")
            if hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(f"module 'gdbprof' has no attribute {name!r}")

    def __dir__():
        return __all__
