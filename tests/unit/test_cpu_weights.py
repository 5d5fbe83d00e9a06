"""The probe keeps off a CPU on which the scheduler would starve it, and off no other."""

import os
from pathlib import Path

import pytest

from gdbprof.linux.cpu_weights import Weight, is_outweighed, weight_of


@pytest.mark.parametrize(
    ("cgroups", "file", "value", "weight"),
    [
        ("0::/", "cpu.weight", 1, 0.01),  # in a container
        ("0::/../app.scope", "cpu.weight", 39, 0.39),  # in the container next to ours
        ("0::/user.slice/a", "user.slice/a/cpu.weight", 200, 2),
        ("0::/user.slice/a", "other/cpu.weight", 1, 1),
        ("3:cpuset:/x\n2:cpu,cpuacct:/low\n0::/", "cpu/low/cpu.shares", 2, 2 / 1024),
        ("2:cpu:/docker/1234", "cpu/cpu.shares", 512, 0.5),
    ],
)
def test_a_cgroups_weight_is_found(tmp_path, cgroups, file, value, weight):
    (tmp_path / "cgroup").write_text(cgroups + "\n")
    (tmp_path / "stat").write_bytes(Path("/proc/self/stat").read_bytes())
    (path := tmp_path / "root/sys/fs/cgroup" / file).parent.mkdir(parents=True)
    path.write_text(f"{value}\n")
    assert weight_of(tmp_path)[1:] == (weight, os.nice(0))


@pytest.mark.parametrize(
    ("own", "other", "has_autogroups", "starves"),
    [
        (("/debug", 0.01, 0), ("/app", 0.39, 0), True, True),
        (("/debug", 0.01, 0), ("/app", 0.01, 0), True, False),
        (("/pod", 0.01, 0), ("/pod", 0.01, 0), True, False),
        (("/a", 1, 19), ("/b", 1, 0), False, False),
        (("/a", 1, 19), ("/a", 1, 0), True, True),
        (("/a", 1, 19), ("/a", 1, 19), True, False),
        (("/", 1, 19), ("/", 1, 0), True, False),
    ],
)
def test_only_a_far_heavier_neighbour_starves_us(own, other, has_autogroups, starves):
    assert is_outweighed(Weight(*own), Weight(*other), has_autogroups) is starves
