"""The interpreters and compilers that live tests use. `scripts/test` installs them."""

import os
import subprocess
from functools import cache
from pathlib import Path

TOOLS = Path.home() / ".cache/gdbprof-tests"
PROGRAMS = Path(__file__).parent.parent / "programs"
VERSIONS = ("2.7", *(f"3.{minor}" for minor in range(6, 16)), "3.14t")


@cache
def python(name="3.11"):
    """A version such as "3.8" or "3.14t", or a system's program such as "python3.11-dbg"."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    places = [
        Path("/usr/bin", name),
        *sorted(pyenv.glob(f"versions/{name}.*/bin/python")),
        TOOLS / f"python-{name}/bin/python",
    ]
    found = next((place for place in places if place.exists()), None)
    assert found, f"Python {name} is not installed; run scripts/test"
    return str(found)


def compile_library(source, output, *flags, compiler="gcc"):
    command = [compiler, "-O2", "-g", "-shared", "-fPIC", PROGRAMS / source, "-o", output, *flags]
    subprocess.run(command, check=True)
    return output
