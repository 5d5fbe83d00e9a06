import os

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--extended", action="store_true", help="also run the slowest builds")
    parser.addoption("--quick", action="store_true", help="run only the tests marked quick")


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if item.get_closest_marker("x86_64") and os.uname().machine != "x86_64":
            return False
        if config.getoption("--quick"):
            return item.get_closest_marker("quick") and not item.get_closest_marker("slow")
        return config.getoption("--extended") or not item.get_closest_marker("extended")

    for item in items:
        if item.path.parent.name in ("unit", "replay"):
            item.add_marker("quick")
    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)
