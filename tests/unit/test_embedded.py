"""What gdbprof's code inside a program decides by itself."""

import pytest

from gdbprof.embedded import permission
from gdbprof.embedded.pytest_root import misleads
from gdbprof.model.errors import GdbprofError


@pytest.fixture
def tracers(monkeypatch):
    """Yama's scope is 1, and these are the answers that the process gives it."""
    given = []

    def prctl(option, argument):
        given.extend([argument] * (option == permission._SET_PTRACER))
        return 1

    for name, value in {"prctl": prctl, "_granted": set(), "_for_forks": []}.items():
        monkeypatch.setattr(permission, name, value)
    monkeypatch.setattr(permission, "ptrace_scope", lambda: 1)
    return given


def test_yama_is_told_nothing_if_the_recorder_can_read_already(tracers):
    permission.admit(10, can_read=True, reads_forks=True)
    permission.admit(11, can_read=True, reads_forks=False)
    assert tracers == []
    permission._admit_in_child()
    assert tracers == [10]


def test_an_answer_is_never_taken_back_since_mpi_may_have_replaced_it(tracers):
    permission.admit(10, can_read=False, reads_forks=True)
    with pytest.raises(GdbprofError, match="one tracer"):
        permission.admit(11, can_read=False, reads_forks=False)
    permission.forget(10)
    permission._admit_in_child()
    assert tracers == [10]


@pytest.mark.parametrize(
    ("file", "tests", "is_misled"),
    [
        ("../out.html", [], True),
        ("../out.html", ["tests"], True),
        ("../missing.html", [], False),
        ("out.html", [], False),
        ("out.html", ["tests"], False),
        ("tests/out.html", [], False),
        ("out.html", ["own"], True),
        ("own/out.html", [], True),
    ],
)
def test_when_a_file_from_the_last_run_moves_pytests_root(tmp_path, file, tests, is_misled):
    project = tmp_path / "project"
    for name in [
        "pytest.ini",
        "../out.html",
        "out.html",
        "tests/out.html",
        "own/out.html",
        "own/tox.ini",
    ]:
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).touch()
    assert misleads(project / file, [project / each for each in tests], project) == is_misled
