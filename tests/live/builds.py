"""Slow builds of the programs in tests/programs/native, kept from run to run."""

import hashlib
import os
import re
import shutil
import subprocess
from functools import cache

from tests.live import machine

SOURCES = machine.PROGRAMS / "native"


def build(script, *sources, packages=(), python="3.11"):
    """The folder in which a shell script has run on copies of the sources.

    The script has $PYTHON, which can import `packages`, and $INCLUDE, the flag for its headers.
    """
    interpreter = machine.python(python)
    parts = [script, interpreter, *packages, *((SOURCES / name).read_text() for name in sources)]

    def make(folder):
        for name in sources:
            shutil.copy(SOURCES / name, folder)
        path = str(machine.packages(python, *packages)) if packages else ""
        variables = {
            "PYTHON": interpreter,
            "INCLUDE": include_flag(interpreter),
            "PYTHONPATH": path,
        }
        subprocess.run(["sh", "-ec", script], cwd=folder, env=os.environ | variables, check=True)

    return machine.cached(f"native-{hashlib.sha256(repr(parts).encode()).hexdigest()[:12]}", make)


@cache
def include_flag(interpreter):
    question = "import sysconfig; print(sysconfig.get_paths()['include'])"
    return "-I" + subprocess.check_output([interpreter, "-c", question], text=True).strip()


def marked_lines(source):
    """The number of each line that has a comment `@name`."""
    lines = enumerate((SOURCES / source).read_text().splitlines(), 1)
    return {found[1]: n for n, line in lines if (found := re.search(r"(?:#|//) @(\w+)", line))}


def between(stack, first, last):
    """The labels after the frame named `first` and before the next one named `last`."""
    names = [label.rpartition(" (")[0] for label in stack.labels]
    start = names.index(first) + 1
    return stack.labels[start : names.index(last, start)]


def having(*chains, count=2):
    """For `record`: until each chain of patterns has been seen."""
    return lambda profile: all(len(profile.matching(*chain)) >= count for chain in chains)
