"""Tell whether the scheduler would starve us on a CPU that another process keeps busy.

An ephemeral container in Kubernetes has the least CPU weight there is. Beside a busy thread it gets
a few thousandths of the CPU, even while other CPUs are idle.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from gdbprof.linux import proc
from gdbprof.model.log import ignored

_STARVING = 30  # the ratio of weights from which the lighter process gets too little
_NICE_STEP = 1.25  # the ratio of the weights of two neighbouring nice values
_VERSION_1 = re.compile(r"^\d+:(?:[^:\n]*,)?cpu(?:,[^:\n]*)?:(.*)", re.M)
_VERSION_2 = re.compile(r"^0::(.*)", re.M)


class Weight(NamedTuple):
    cgroup: str
    of_cgroup: float  # 1 is the default
    nice: int


def weight_of(process: Path) -> Weight:
    """Read a process's CPU weight. `process` is its folder in /proc. Raises OSError."""
    text = (process / "cgroup").read_text(errors="replace")
    nice = proc.parse_stat((process / "stat").read_bytes()).nice
    if found := _VERSION_1.search(text):
        mount, name, default = "root/sys/fs/cgroup/cpu", "cpu.shares", 1024
    else:
        found, mount, name, default = (
            _VERSION_2.search(text),
            "root/sys/fs/cgroup",
            "cpu.weight",
            100,
        )
    cgroup = found[1] if found else "/"
    # A container has its own cgroup at the top of the mount.
    for folder in [cgroup.lstrip("/")] * ("/.." not in cgroup) + [""]:
        with ignored(OSError, ValueError):
            return Weight(
                cgroup, int((process / mount / folder / name).read_text()) / default, nice
            )
    return Weight(cgroup, 1.0, nice)


def is_outweighed(own: Weight, other: Weight, has_autogroups: bool) -> bool:
    """True if `own` would starve beside `other`. Autogroups cancel nice in the root cgroup."""
    if own.cgroup != other.cgroup:
        return own.of_cgroup * _STARVING <= other.of_cgroup
    if has_autogroups and own.cgroup == "/":
        return False
    return _NICE_STEP ** (own.nice - other.nice) >= _STARVING


def would_starve_beside(pid: int) -> bool:
    """True if the caller would starve on that process's CPU, unless it is a real-time thread."""
    has_autogroups = False
    with ignored(OSError):
        has_autogroups = Path("/proc/sys/kernel/sched_autogroup_enabled").read_text() == "1\n"
    with ignored(OSError, LookupError, ValueError):
        own, other = weight_of(Path("/proc/self")), weight_of(Path(f"/proc/{pid}"))
        return is_outweighed(own, other, has_autogroups)
    return False
