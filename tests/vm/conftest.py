import pytest

from tests.vm.guest import Guest


@pytest.fixture(scope="session")
def _guests():
    guests = {}
    yield guests
    for guest in guests.values():
        guest.close()


@pytest.fixture
def boot(_guests, tmp_path_factory, monkeypatch):
    """A system's machine under Yama's scope 1, as an earlier test has left it."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))

    def boot(system):
        for other in list(_guests):
            if other != system or not _guests[other].is_alive:
                _guests.pop(other).close()
        if system not in _guests:
            _guests[system] = Guest(system, tmp_path_factory.mktemp("vm"))
        guest = _guests[system]
        guest.set("kernel.yama.ptrace_scope", 1)
        guest.set("kernel.perf_event_paranoid", 2)
        return guest

    return boot
