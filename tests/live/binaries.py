"""Make the kinds of binary that users have from those that the machine has."""

import json
import os
import re
import shutil
import subprocess
from contextlib import closing
from functools import cache
from pathlib import Path

from gdbprof.builds.installation import find_build
from tests.live import machine

SANDWICH = ("main", r"py_outer \(sandwich.py:16\)", "c_middle", "py_callback", "c_leaf")
_CTYPES = r"CFuncPtr|CArg|CData|\w+_stgdict|\w+@plt"  # its own, though named like CPython's
PLUMBING = rf"_?Py(?!{_CTYPES})[A-Z_].*|(libpython|python|renamed)[\w.]*\+0x\w+"
# Without capabilities root cannot open /proc/PID/map_files, any more than another user can.
UNPRIVILEGED = ("setpriv", "--bounding-set=-all", "--inh-caps=-all") if os.getuid() == 0 else ()


def run(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options)


@cache
def config(python):
    script = "import json, sys, sysconfig\n"
    script += "print(json.dumps(dict(sysconfig.get_config_vars(), home=sys.prefix)))"
    return json.loads(run(python, "-c", script))


def holder(python):
    """The file that has the interpreter in it: the executable, or libpython."""
    build = find_build(str(python))
    with closing(build.elf):
        return Path(build.path)


def strip(path):
    """Also of all that could lead to a debug file."""
    run("strip", "-R", ".note.gnu.build-id", "-R", ".gnu_debuglink", path)
    return path


def build_id(path):
    return re.search(r"Build ID: (\w+)", run("readelf", "-n", path, stderr=subprocess.DEVNULL))[1]


def split(path, debug_file):
    """Move a file's symbols and DWARF into another."""
    debug_file.parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", path, debug_file)
    run("strip", path)
    return debug_file


def by_build_id(store, path):
    name = build_id(path)
    return store / ".build-id" / name[:2] / f"{name[2:]}.debug"


class Copy:
    """An interpreter's binaries in a folder of their own, with the original's standard library."""

    def __init__(self, python, folder, name="python"):
        original = python if "/" in str(python) else machine.python(python)
        folder.mkdir(exist_ok=True)
        self.python = self.holder = Path(shutil.copy(original, folder / name))
        home = config(original)["home"]
        self.env = {**os.environ, "PYTHONHOME": home, "LD_LIBRARY_PATH": f"{folder}:{home}/lib"}
        if (library := holder(original)) != Path(original).resolve():
            self.holder = Path(shutil.copy(library, folder))
            self.holder.chmod(0o755)  # older versions install it read-only

    @property
    def options(self):
        """For the `start` fixture."""
        return {"python": self.python, "env": self.env}


def assert_sandwich(profile, *frames):
    for stack in profile.stacks_with("c_leaf"):
        assert stack.holds(*frames or SANDWICH)
        assert stack.is_exact
