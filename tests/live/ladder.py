"""Build tests/programs/ladder.py's extension, and judge its stacks. benchmarks/ uses it too."""

import re

from tests.live import machine
from tests.live.builds import include_flag

_RUNG = re.compile(r"rung_(\d)_(\w)(\w)\b")


def build_rungs(python, folder, *flags):
    # Without -fno-ipa-icf the compiler would make one function of all the rungs.
    machine.compile_library(
        "rungs.c", folder / "rungs.so", include_flag(python), "-fno-ipa-icf", *flags
    )
    return folder


def is_true(labels):
    """Do the rungs count up from the root, each called by the kind that its name gives?"""
    level, kind = None, "p"
    for label in labels:
        if label.startswith("climb_for_ever"):
            if level is not None:
                return False
            level = 0
        elif rung := _RUNG.match(label):
            if (int(rung[1]), rung[2]) != (level, kind):
                return False
            level, kind = level + 1, rung[3]
    return level is not None
