"""Waits in MPI, CUDA and NCCL get a marker, and their work does not."""

import pytest

from gdbprof.analysis.busy_waits import busy_wait
from tests.recordings import Builder, c, py, raw_counts, report

LIBRARIES = {
    "c": "libc.so.6",
    "mpi": "libmpi.so.40",
    "pal": "libopen-pal.so.80",
    "cuda": "libcuda.so.570.86",
    "rt": "libcudart.so.12",
    "nccl": "libnccl.so.2",
    "app": "libtorch_cuda.so",
}


def stack(text):
    """Such as `mpi:MPI_Recv c:memcpy`, root first. A number stands for a nameless function."""
    frames = [py("main")]
    for key, name in (word.split(":") for word in text.split()):
        library = LIBRARIES.get(key)
        name = f"{library}+0x{name}" if name.isdigit() else name
        frames.append(c(name, 0, "", f"/lib/{library}") if library else py(name))
    return frames


@pytest.mark.parametrize(
    ("text", "marker"),
    [
        ("mpi:PMPI_Barrier mpi:1", "[MPI wait]"),
        ("mpi:MPI_Allreduce mpi:1 c:sched_yield", "[MPI wait]"),
        ("mpi:MPI_Recv pal:opal_progress pal:1 c:clock_gettime", "[MPI wait]"),
        ("mpi:MPI_Recv pal:opal_progress pal:1 c:process_vm_readv", None),
        ("mpi:MPI_Barrier pal:opal_progress pal:opal_convertor_unpack", None),
        ("mpi:MPI_Allreduce mpi:2", None),
        ("mpi:MPI_Barrier pal:opal_progress py:callback", None),
        ("rt:cudaStreamSynchronize rt:1 cuda:2 c:clock_gettime", "[CUDA wait]"),
        ("app:cudaDeviceSynchronize cuda:1", "[CUDA wait]"),
        ("cuda:cuStreamSynchronize_ptsz cuda:1", "[CUDA wait]"),
        ("rt:cudaLaunchKernel cuda:1 c:sched_yield", "[CUDA wait]"),
        ("rt:cudaLaunchKernel cuda:1", None),
        ("rt:cudaMemcpy cuda:1 c:memcpy", None),
        ("nccl:ncclProxyProgress c:sched_yield", "[NCCL wait]"),
        ("app:ncclProxyProgress", "[NCCL wait]"),
        ("nccl:ncclProxyProgress nccl:sendProxyProgress", None),
        ("nccl:bootstrapAllGather nccl:socketWait nccl:socketProgress c:recv", "[NCCL wait]"),
        ("nccl:socketWait nccl:socketProgress c:__libc_send", None),
        ("app:my_lock c:sched_yield", None),
    ],
)
def test_a_wait_is_told_from_work(text, marker):
    found = busy_wait(reversed(stack(text)))
    assert (found and found.name) == marker


def test_a_barrier_shows_which_nameless_functions_of_mpi_poll(tmp_path):
    with Builder(path := tmp_path / "run.gdbprof") as run:
        run.add(stack("mpi:MPI_Barrier mpi:1 mpi:2"), 10)
        run.add(stack("mpi:MPI_Allreduce mpi:3 mpi:2"), 60)
        run.add(stack("mpi:MPI_Allreduce mpi:3 mpi:2 c:memcpy"), 9)
        run.add(stack("mpi:MPI_Allreduce mpi:3 mpi:4"), 21)
    waits = {count for text, count in raw_counts(path).items() if text.endswith(";[MPI wait]")}
    assert waits == {10, 60}
    assert "70% of the time is [MPI wait]" in report(path)[0]
