"""Collapsed stacks, as py-spy writes them: `outer (a.py:3);inner (a.py:9) 21`."""

from __future__ import annotations

from typing import BinaryIO

from gdbprof.analysis.display import Label
from gdbprof.analysis.profile import Profile
from gdbprof.output.text import printable


def write(profile: Profile, out: BinaryIO) -> None:
    tree = profile.tree
    spelled = tree.speller(lambda label_id: _word(tree.labels[label_id]), ";")
    for roots, counts in profile.counts().items():
        prefix = "".join(_word(root) + ";" for root in roots)
        for node in sorted(counts):
            out.write(f"{prefix}{spelled(node)} {counts[node]}\n".encode())


def _word(label: Label) -> str:
    return printable(label.text).replace(";", r"\x3b")
