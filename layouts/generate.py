"""Write the tables in this folder from real builds, which must have debug information.

python -m gdbprof.layouts.generate PYTHON...
"""

from __future__ import annotations

import sys
from pathlib import Path

from gdbprof.builds.build import Build
from gdbprof.builds.installation import find_build
from gdbprof.builds.layout_sources import from_dwarf


def table_name(build: Build) -> str:
    traits = {"freethreaded": build.free_threaded, "debug": build.debug}
    traits["tracerefs"] = build.trace_refs
    words = [name for name, present in traits.items() if present]
    return "-".join([".".join(map(str, build.version)), *words]) + ".json"


def main(pythons: list[str]) -> None:
    for python in pythons:
        build = find_build(python)
        layout = from_dwarf(build, cache=False)
        if layout is None:
            sys.exit(f"{build.path} has no debug information that describes its structures.")
        Path(__file__).with_name(table_name(build)).write_text(layout.to_json())
        print(table_name(build))


if __name__ == "__main__":
    main(sys.argv[1:])
