"""A sampling profiler for CPython that shows Python and native frames in their true order.

The names in `__all__` are the library, and are kept from release to release. Everything in the
package's modules is private. Each name is imported on first use, so that commands start fast.
"""

from __future__ import annotations

import importlib

from gdbprof.version import VERSION as __version__

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from gdbprof.api import Recording, dump, dump_core, is_mine, open_recording, record
    from gdbprof.comparison.findings import Comparison, Verdict
    from gdbprof.comparison.judgement import compare
    from gdbprof.embedded.labels import label
    from gdbprof.embedded.middleware import ASGIMiddleware, WSGIMiddleware
    from gdbprof.embedded.permission import allow_attach
    from gdbprof.embedded.region import profile
    from gdbprof.engines.engine import Remote
    from gdbprof.model.causes import Cause
    from gdbprof.model.dumps import Crash, Dump, ThreadDump
    from gdbprof.model.errors import GdbprofError
    from gdbprof.model.frames import Frame, Kind, Quality, Reason
    from gdbprof.model.samples import Gil, Process, RunFacts, Sample, State, Status, Thread
    from gdbprof.model.snapshots import Variable
    from gdbprof.model.waits import Cycle, Holder, Wait

__all__ = [
    "ASGIMiddleware",
    "Cause",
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
    "WSGIMiddleware",
    "Wait",
    "__version__",
    "allow_attach",
    "compare",
    "dump",
    "dump_core",
    "is_mine",
    "label",
    "open_recording",
    "profile",
    "record",
]
_HOMES = {
    "embedded.labels": "label",
    "embedded.middleware": "ASGIMiddleware WSGIMiddleware",
    "embedded.permission": "allow_attach",
    "embedded.region": "profile",
    "embedded.ipython": "load_ipython_extension",
    "model.causes": "Cause",
    "model.errors": "GdbprofError",
    "model.frames": "Frame Kind Quality Reason",
    "model.samples": "Gil Process RunFacts Sample State Status Thread",
    "model.snapshots": "Variable",
    "model.waits": "Cycle Holder Wait",
    "model.dumps": "Crash Dump ThreadDump",
    "engines.engine": "Remote",
    "api": "Recording dump dump_core is_mine open_recording record",
    "comparison.findings": "Comparison Verdict",
    "comparison.judgement": "compare",
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name):
        for home, names in _HOMES.items():
            if name in names.split():
                found = globals()[name] = getattr(importlib.import_module(f"gdbprof.{home}"), name)
                return found
        if name in ("dask", "ray"):
            return importlib.import_module(f"gdbprof.{name}")
        raise AttributeError(f"module 'gdbprof' has no attribute {name!r}")

    def __dir__():
        return __all__
