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
    parser.addoption("--extended", action="store_true", help="also run the slow variants")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--extended"):
        config.hook.pytest_deselected(items=list(filter(_is_extended, items)))
        items[:] = [item for item in items if not _is_extended(item)]


def _is_extended(item):
    marker, case = item.get_closest_marker("extended"), item.name.partition("[")[2]
    return marker is not None and any(word in case for word in marker.args or [""])
