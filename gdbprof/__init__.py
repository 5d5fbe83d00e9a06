"""A sampling profiler for CPython that shows Python and native frames in their true order.

The names in `__all__` are the library, and are kept from release to release. Everything in the
package's modules is private. Each name is imported on first use, so that commands start fast.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from gdbprof.version import VERSION as __version__

if TYPE_CHECKING:
    from gdbprof.analysis.comparison import Comparison, Verdict, compare
    from gdbprof.errors import GdbprofError
    from gdbprof.frames import Frame, Kind, Quality, Reason
    from gdbprof.library import Recording, dump, dump_core, open_recording, record
    from gdbprof.samples import Gil, Process, RunFacts, Sample, State, Status, Thread
    from gdbprof.sampling.dump import Dump, ThreadDump
    from gdbprof.snapshots import Variable

__all__ = [
    "Comparison",
    "Dump",
    "Frame",
    "GdbprofError",
    "Gil",
    "Kind",
    "Process",
    "Quality",
    "Reason",
    "Recording",
    "RunFacts",
    "Sample",
    "State",
    "Status",
    "Thread",
    "ThreadDump",
    "Variable",
    "Verdict",
    "__version__",
    "compare",
    "dump",
    "dump_core",
    "open_recording",
    "record",
]
_HOMES = (
    "errors",
    "frames",
    "samples",
    "snapshots",
    "library",
    "sampling.dump",
    "analysis.comparison",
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
