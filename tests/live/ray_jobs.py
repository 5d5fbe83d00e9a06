"""Run a program that starts Ray, in a network of its own that has only loopback."""

import sys
import tempfile

from tests.live import machine

_ISOLATED = "unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"


def run_ray_job(spawn, program, package, environment):
    """Run a program of tests/programs to its end, which must be a success."""
    packages = machine.packages(sys.executable, package)
    with tempfile.TemporaryDirectory() as short:  # for the paths of Ray's sockets
        variables = {"HOME": short, "TMPDIR": short, "RAY_USAGE_STATS_ENABLED": "0"}
        environment = environment | variables | {"PYTHONPATH": str(packages)}
        job = spawn([*_ISOLATED, sys.executable, machine.PROGRAMS / program], env=environment)
        job.communicate()
    assert job.returncode == 0
