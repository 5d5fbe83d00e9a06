"""A 32-bit program is refused, wherever it is."""

import subprocess

import pytest

from tests.live import machine

pytestmark = pytest.mark.x86_64

# It prints a line, and then pauses for ever.
SOURCE = """.globl _start; _start: mov $4, %eax; mov $1, %ebx; mov $line, %ecx; mov $1, %edx
    int $0x80; 1: mov $29, %eax; int $0x80; jmp 1b; line: .ascii "\\n"
"""


@pytest.fixture
def program(tmp_path):
    building = "gcc", "-m32", "-nostdlib", "-static", "-x", "assembler", "-", "-o", tmp_path / "old"
    subprocess.run(building, input=SOURCE, text=True, check=True)
    return tmp_path / "old"


def test_a_command_a_process_a_core_and_a_remote(spawn, gdbprof, program, tmp_path):
    target = spawn([program])
    target.stdout.readline()
    dumping = "gdb", "-nx", "-batch", "-p", str(target.pid), "-ex", f"gcore {tmp_path}/core"
    subprocess.run(dumping, check=True, capture_output=True)
    remote = f"| gdbserver --attach - {target.pid}"
    for arguments in (
        ("record", "--", program),
        ("dump", "--pid", target.pid),
        ("dump", "--core", "core"),
        ("dump", "--remote", remote),
    ):
        done = gdbprof(*arguments)
        assert done.returncode == 1
        assert "reads only 64-bit" in done.stderr, arguments
    assert target.poll() is None


def test_a_child_is_left_out_with_a_note(spawn, record, program):
    script = f"""import subprocess as s
s.Popen({str(program)!r}, stdout=s.PIPE).stdout.readline(); print(flush=True); input()"""
    target = spawn([machine.python(), "-c", script])
    target.stdout.readline()
    profile = record(target, ["<module>"], count=3, subprocesses=True, idle=True)
    assert any("is a 32-bit x86 program" in note for note in profile.facts.notes)
    assert {stack.sample.thread.process.pid for stack in profile.stacks} == {target.pid}
