"""A region leaves the permission that MPI gives to its other ranks, as only a real Yama shows."""

import shlex

import pytest

from tests.live.profiles import Profile
from tests.vm.images import AMD

PROGRAM = """
import ctypes, gdbprof, os, time
def as_mpi_does():
    ctypes.CDLL(None).prctl(0x59616D61, *map(ctypes.c_long, (-1, 0, 0, 0)))
def show():
    print(os.system(f"exec 2>/dev/null 3</proc/{os.getpid()}/mem") == 0)
for name in "first", "second":
    with gdbprof.profile(f"{name}.gdbprof", idle=True, native=False):
        show()
        if name == "first":
            as_mpi_does()
        time.sleep(0.5)
    show()
"""


@pytest.mark.extended
@pytest.mark.timeout(1200)
def test_a_permission_survives_a_region_in_which_it_is_given_and_a_later_one(boot):
    guest = boot(AMD)
    printed = guest.check(f"{guest.controller} -c {shlex.quote(PROGRAM)}")
    assert printed.split() == ["False", "True", "True", "True"]
    for name in "first", "second":
        assert Profile(guest.get(f"{name}.gdbprof")).stacks_with("<module>")
