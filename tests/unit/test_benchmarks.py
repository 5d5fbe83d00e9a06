"""No test runs the benchmarks, so check at least that a renaming has not broken their imports."""

import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMANDS = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("benchmarks/**/*.py"))
    if 'if __name__ == "__main__":' in path.read_text()
]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_benchmark_can_be_imported(name):
    importlib.import_module(name)
