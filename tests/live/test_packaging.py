"""The wheel, installs away from the checkout, and the images' recipes."""

import os
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.live import machine
from tests.live.binaries import run
from tests.live.installs import PACKAGES, ROOT


def test_the_wheel_holds_every_file_of_the_tree(tree, wheel):
    expected = {
        f"{packed}/{path.relative_to(tree / name)}"
        for name, packed in PACKAGES.items()
        for path in (tree / name).rglob("*")
        if path.is_file()
    }
    expected.add("gdbprof/engines/capture/libcapture.so")
    assert wheel.name.endswith(f"-py3-none-linux_{os.uname().machine}.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@pytest.fixture
def git_url(tree, tmp_path):
    clone = shutil.copytree(tree, tmp_path / "repository")
    git = "git", "-C", clone, "-c", "user.name=Test", "-c", "user.email=test@localhost"
    run(*git, "init", "--quiet")
    run(*git, "add", ".")
    run(*git, "commit", "--quiet", "--no-gpg-sign", "-m", "All")
    return f"git+file://{clone}"


@pytest.mark.parametrize("source", ["wheel", pytest.param("git_url", marks=pytest.mark.extended)])
def test_installed_elsewhere_it_records(request, start, layers, tmp_path, source):
    """In a Python from conda, which lacks some functions of `os`."""
    venv = tmp_path / "venv"
    run(machine.python("3.14"), "-m", "venv", "--without-pip", venv)
    pip = sys.executable, "-m", "pip", "--python", venv / "bin/python"
    run(*pip, "install", "--quiet", "--no-compile", request.getfixturevalue(source))
    target = start("sandwich.py", layers)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = venv / "bin/gdbprof", "record", "-r", 100, "-d", 1, "-p", target.pid
    run(*command, "-o", "run.html", cwd=tmp_path, env=environment)
    assert all(name in (tmp_path / "run.html").read_text() for name in ("py_callback", "c_inlined"))


def test_the_dockerfiles_pass_hadolint():
    recipes = sorted(ROOT.glob("docker/*.Dockerfile"))
    assert len(recipes) == 2
    assert run(Path(sysconfig.get_path("scripts"), "hadolint"), *recipes) == ""
