"""The interpreters and compilers that live tests use. `scripts/test` installs them."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

TOOLS = Path.home() / ".cache/gdbprof-tests"
PROGRAMS = Path(__file__).parent.parent / "programs"
CPU = os.uname().machine
VERSIONS = ("2.7", *(f"3.{minor}" for minor in range(6, 16)), "3.14t")


@cache
def python(name="3.11"):
    """A version such as "3.8" or "3.14t", or a system's program such as "python3.11-dbg"."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    places = [
        Path("/usr/bin", name),
        TOOLS / name / "bin/python",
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


def cached(name, make):
    """A folder that outlives the run. `make(folder)` fills it once, whatever the workers."""
    folder, finished = TOOLS / name, TOOLS / name / ".finished"
    TOOLS.mkdir(parents=True, exist_ok=True)
    with open(TOOLS / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            finished.touch()
    return folder


def packages(interpreter, *requirements):
    """A folder for PYTHONPATH that holds these packages, for a name as in `python` or a path."""
    interpreter = str(interpreter) if "/" in str(interpreter) else python(interpreter)
    key = "\0".join([os.path.realpath(interpreter), *sorted(requirements)])

    def install(folder):
        has_pip = subprocess.run([interpreter, "-c", "import pip"], capture_output=True)
        pip = [interpreter, "-m", "pip"]
        if has_pip.returncode:
            pip = [sys.executable, "-m", "pip", "--python", interpreter]
        options = "--quiet", "--disable-pip-version-check", "--target", folder
        subprocess.run([*pip, "install", *options, *requirements], check=True, timeout=540)

    return cached(f"packages-{hashlib.sha256(key.encode()).hexdigest()[:12]}", install)


def austin_4():
    """The musl build, because the other wheel needs a newer glibc than many systems have."""

    def install(folder):
        platform = f"--platform=musllinux_1_1_{CPU}", "--only-binary=:all:"
        pip = [sys.executable, "-m", "pip", "install", "-q", "--target", folder, *platform]
        subprocess.run([*pip, "austin-dist==4.0.0"], check=True)

    return str(cached("austin-4", install) / "bin/austin")


def conda_client():
    return next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))))


def conda_python(specification):
    """An interpreter from conda-forge, such as `python=3.14.0`."""

    def install(folder):
        where = "-p", folder / "env", "--override-channels", "-c", "conda-forge"
        command = [conda_client(), "create", "-qy", *where, specification]
        subprocess.run(command, check=True, timeout=800)

    return str(cached(specification.replace("=", "-") + "-release", install) / "env/bin/python")
