"""Tell from its callers which JIT has made nameless code, and how to have it give names."""

from __future__ import annotations

import re

from gdbprof.model.frames import NativeStack, Role
from gdbprof.stacks.plumbing import without_traces

_SWITCHES = [
    (re.compile(pattern), f"It is {jit}'s. For names, {switch}.")
    for pattern, jit, switch in [
        (r"dnnl|mkldnn", "oneDNN", "set ONEDNN_JIT_PROFILE=2"),
        (r"libjvm", "Java", "run `jcmd PID Compiler.perfmap` while recording"),
        (r"libnode|v8::", "V8", "give it --perf-basic-prof"),
        (r"libcoreclr", ".NET", "set DOTNET_PerfMapEnabled=1"),
        (r"libjulia", "Julia", "set ENABLE_GDBLISTENER=1"),
    ]
]
_ANY = "For names, have its JIT write /tmp/perf-PID.map or a jitdump file, or register with gdb."


def naming_advice(native: NativeStack) -> str:
    """Advice on naming the stack's nameless generated code. Empty if it has none."""
    locations = [frame.location for frame in without_traces(native).frames]
    if not any(each.role is Role.GENERATED and not each.frames[0].plumbing for each in locations):
        return ""
    words = (
        f"{f.name} {f.full_name} {f.library}" for each in reversed(locations) for f in each.frames
    )
    found = (advice for text in words for pattern, advice in _SWITCHES if pattern.search(text))
    return f"Some code was made at run time, and has no name. {next(found, _ANY)}"
