"""Imports point one way, from the command line down to the plain data."""

import ast
from pathlib import Path

import gdbprof

# Each may import those before it.
ORDER = [
    "version",
    "errors",
    "frames",
    "samples",
    "memory",
    "target.cpu",
    "target.maps",
    "snapshots",
    "cpython",
    "target",
    "probe",
    "stacks",
    "debugger",
    "symbols",
    "recording",
    "foreign",
    "analysis",
    "output",
    "sampling",
    "library",
    "cli",
    "__main__",
]
READERS = {"recording", "foreign", "analysis", "output"}  # these work on any machine
LIVE = {"cpython", "target", "probe", "debugger", "symbols"}


def room(module):
    name = module.removeprefix("gdbprof.")
    return name if name in ORDER else name.partition(".")[0]


def imports():
    """Those that run when a module is loaded."""
    root = Path(gdbprof.__file__).parent
    for path in root.rglob("*.py"):
        importer = room(".".join(path.relative_to(root).with_suffix("").parts))
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("gdbprof."):
                for alias in node.names:
                    whole = f"{node.module}.{alias.name}"
                    is_room = whole.removeprefix("gdbprof.") in ORDER
                    yield importer, room(whole if is_room else node.module)


def test_imports_point_one_way():
    edges = {edge for edge in imports() if edge[0] != "__init__"}
    assert len(edges) > 20
    assert [edge for edge in edges if ORDER.index(edge[0]) < ORDER.index(edge[1])] == []
    assert [edge for edge in edges if edge[0] in READERS and edge[1] in LIVE] == []
