"""A process's rank in a job, from the variables that launchers set."""

from __future__ import annotations

import os
from collections.abc import Mapping

from gdbprof.linux import proc
from gdbprof.model.log import ignored

# A launcher's variables are inherited by any launcher that it starts, so the variables of the
# usually inner ones come first.
_VARIABLES = (
    *("RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PALS_RANKID", "PMI_RANK"),
    *("FLUX_TASK_RANK", "PMIX_RANK", "SLURM_PROCID"),
)


def job_rank(environment: Mapping[bytes, bytes] = os.environb) -> int | None:
    values = (environment.get(name.encode(), b"") for name in _VARIABLES)
    return next((int(value) for value in values if value.isdigit() and len(value) < 10), None)


def rank_of(pid: int) -> int | None:
    with ignored(OSError):
        return job_rank(proc.environment(pid))
    return None
