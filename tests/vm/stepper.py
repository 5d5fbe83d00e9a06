"""Runs in a virtual machine: `stepper.py FILE STEPS COMMAND...` keeps a snapshot of each step."""

import pickle
import subprocess
import sys

from gdbprof.model.mappings import VDSO
from gdbprof.targets.live import LiveProcess
from tests.live.stepping import snapshots_at_each_instruction


def main(path, steps, *command):
    target = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    target.stdout.readline()
    process = LiveProcess(target.pid)
    process.update_threads()
    read, pc = process.memory.read_some, process.arch.pc
    taken = []
    for snapshot in snapshots_at_each_instruction(process, int(steps)):
        taken.append((snapshot, read(snapshot.native.registers[pc], 4)))
        target.stdin.close()  # a program that waits for this is stepped from its beginning
    (vdso,) = (read(m.start, m.end - m.start) for m in process.mappings if m.path == VDSO)
    target.kill()
    with open(path, "wb") as stream:
        pickle.dump((process.mappings, vdso, taken), stream)


main(*sys.argv[1:])
