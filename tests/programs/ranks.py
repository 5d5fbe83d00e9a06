"""An MPI job in which rank 2 computes while the others wait for it, until it has been seen."""

import os
import sys

from mpi4py import MPI


def straggle():
    return sum(n * n for n in range(1_000_000))


world = MPI.COMM_WORLD
go_on = True
while go_on:
    if world.rank == 2:
        straggle()
    go_on = world.bcast(not os.path.exists(sys.argv[1]), root=2)
total = world.allreduce(world.rank)
if world.rank == 0:
    print("sum of ranks:", total)
