import pytest

from gdbprof.linux.access import explain_denial
from gdbprof.linux.trials import paranoid_denial


@pytest.mark.parametrize(
    ("scope", "capable", "owner", "cause", "remedy"),
    [
        (1, False, 1000, "ptrace_scope is 1", "record -- COMMAND"),
        (2, False, 1000, "ptrace_scope is 2", "sudo"),
        (3, True, 1000, "ptrace_scope is 3", "reboot"),
        (1, False, 0, "belongs to user 0", "--cap-add SYS_PTRACE"),
        (None, False, 1000, "not dumpable", "sudo"),
        (1, True, 1000, "although gdbprof has CAP_SYS_PTRACE", "seccomp"),
    ],
)
def test_a_denial_names_its_real_cause(scope, capable, owner, cause, remedy):
    told = explain_denial(scope, capable, user=1000, owner=owner)
    assert cause in told[0]
    assert remedy in told[1]


def test_the_capability_that_the_level_of_paranoia_asks_for_is_named():
    assert "CAP_SYS_ADMIN" not in paranoid_denial(2).remedy
    assert "CAP_SYS_ADMIN" in paranoid_denial(3).remedy
