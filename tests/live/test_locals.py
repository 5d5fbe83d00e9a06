"""`dump --locals`."""

import json
import subprocess

import pytest

from tests.live.machine import VERSIONS

ON_EVERY_VERSION = {
    "first": "'one'",
    "second": "0.1",
    "rest": "(3,)",
    "named": "{'flag': False}",
    "shared": "[42]",
    "nothing": "None",
    "truth": "True",
    "small": "-7",
    "large": str(-(2**100)),
    "huge": "10000000000000000000... (5001 digits)",
    "text": repr("it's\n"),
    "long_text": repr("x" * 120) + "...",
    "nested": "[1, (2,), {'key': [None]}, frozenset({3}), set()]",
    "many": "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, ...]",
    "thinned": "{2: 'kept'}",
    "sparse": "{5}",
    "endless": "[[...]]",
    "attributes": "{'size': 3}",
}


def check(dumped, python):
    (thread,) = json.loads(dumped.stdout)["threads"]
    frames = {frame["name"]: frame["locals"] for frame in thread["frames"]}
    values = {each["name"]: each["value"] for each in frames["inner"]}
    assert values.pop("widget") == f"<Widget at {int(values.pop('where')):#x}>"
    assert values.pop("wide") == "u" * (python == "2.7") + "'漢🐍'"
    assert values.pop("data") == "b" * (python != "2.7") + r"'\x00\xff'"
    assert values == ON_EVERY_VERSION
    arguments = [each["name"] for each in frames["inner"] if each["is_argument"]]
    assert arguments == ["first", "second", "rest", "named"]
    assert {"name": "shared", "value": "[42]", "is_argument": True} in frames["outer"]


@pytest.mark.parametrize("python", [*VERSIONS, "python3.11-dbg"])
def test_plain_values_read_as_python_writes_them(start, gdbprof, python):
    target = start("variables.py", python=python)
    check(gdbprof("dump", "-p", target.pid, "--locals", "--json", "--no-native"), python)


def test_a_core_file_has_them_too(start, gdbprof, tmp_path):
    target = start("variables.py", python="3.14")
    subprocess.run(["gcore", "-o", tmp_path / "core", str(target.pid)], check=True)
    check(gdbprof("dump", "--core", f"core.{target.pid}", "--locals", "--json"), "3.14")
