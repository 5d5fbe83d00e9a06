"""Our unwinding by cached rules equals gdb's own backtrace, in each kind of native program."""

import os
import re

import pytest

from tests.live import test_cpp, test_cython, test_hard_moments, test_rust
from tests.live.watching import wait_until

LIBRARY = "native/run_library.py"
PROGRAMS = {
    "C++": lambda: (LIBRARY, test_cpp.shapes("g++ -g"), "names"),
    "clang": lambda: (LIBRARY, test_cpp.shapes("clang++ -g"), "names"),
    "OpenMP": lambda: (LIBRARY, test_cpp.shapes("g++ -O2 -fopenmp -g"), "parallel"),
    "Rust": lambda: (LIBRARY, test_rust.crate("v0"), "names"),
    "PyO3": lambda: ("native/run_binding.py", test_rust.build(test_rust.PYO3, "bound.rs"), "bound"),
    "Cython": lambda: ("native/run_features.py", test_cython.features()),
    "vDSO": lambda: (LIBRARY, test_hard_moments.moments(), "clocks"),
}


@pytest.mark.parametrize("kind", PROGRAMS)
def test_no_frame_differs(start, gdbprof, kind):
    target = start(*PROGRAMS[kind](), env={**os.environ, "OMP_NUM_THREADS": "2"})
    done = gdbprof("explain", "--verify", "-p", target.pid)
    assert done.returncode == 0, done.stdout + done.stderr
    counts = re.findall(r"^Thread .*: (\d+) frames agree", done.stdout, re.MULTILINE)
    assert max(map(int, counts)) >= 10


def test_gdbs_guess_is_told_from_a_fault_of_ours(start, gdbprof):
    target = start(LIBRARY, test_hard_moments.moments(), "kernel")

    def verify():
        done = gdbprof("explain", "--verify", "-p", target.pid)
        assert done.returncode == 0, done.stdout + done.stderr
        return "differ at frame 1, where gdb has no unwind data and guesses" in done.stdout

    wait_until(verify)
