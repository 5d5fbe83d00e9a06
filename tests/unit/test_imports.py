"""Imports point one way, from the command line down to the plain data."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import gdbprof

ROOT = Path(gdbprof.__file__).parent
# Each may import those before it.
ORDER = [
    *("version", "model", "arch", "elf", "linux", "cpython", "builds", "gdb", "targets", "stacks"),
    *("derivation", "symbols", "heap", "waits", "engines", "recording", "growth", "analysis"),
    *("output", "pipeline", "dumping", "session", "binaries", "doctor", "standin", "comparison"),
    *("api", "cli", "embedded", "dask", "ray", "__main__"),
]
LIVE = {
    *("linux", "cpython", "builds", "targets", "gdb", "symbols", "engines"),
    *("pipeline", "dumping", "session", "binaries", "doctor"),
}


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_of(path): path for path in ROOT.rglob("*.py") if path != ROOT / "__init__.py"}


def imported_by(source):
    """Anywhere in it: also in functions, and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            if name.startswith("gdbprof."):
                name = name.removeprefix("gdbprof.")
                yield name if name in MODULES else name.rpartition(".")[0]


IMPORTS = {module: set(imported_by(path.read_text())) for module, path in MODULES.items()}


def room(module):
    return module.partition(".")[0]


def edges_from(*rooms):
    return [(a, b) for a, found in IMPORTS.items() if a.startswith(rooms) for b in found]


def test_hidden_imports_are_seen():
    source = "if TYPE_CHECKING:\n  from gdbprof.cli import main\ndef f():\n  import gdbprof.api"
    assert set(imported_by(source)) == {"cli.main", "api"}


def test_imports_point_one_way():
    edges = edges_from("")
    assert len(edges) > 200
    assert [(a, b) for a, b in edges if ORDER.index(room(a)) < ORDER.index(room(b))] == []


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(MODULES)


def test_reading_a_profile_needs_no_target():
    edges = edges_from("recording", "growth", "analysis", "output", "comparison")
    assert [(a, b) for a, b in edges if room(b) in LIVE and ".crosscheck." not in a] == []


@pytest.mark.parametrize(
    "module",
    [
        "stacks",
        "derivation",
        "symbols",
        "recording",
        "analysis",
        "output",
        "session.recorder",
        "cli.views",
    ],
)
def test_nothing_after_the_snapshot_opens_proc(module):
    assert [edge for edge in edges_from(module) if room(edge[1]) == "linux"] == []
    sources = [path.read_text() for name, path in MODULES.items() if name.startswith(module)]
    assert sources
    assert not re.findall(r"[\"']/proc", "".join(sources))


def test_a_processor_is_chosen_by_the_target_and_not_at_import():
    assert [a for a, b in edges_from("") if b.startswith("arch.x86") and room(a) != "arch"] == []
