"""A virtual machine under qemu, with no network, in which tests run this checkout's gdbprof.

It has one CPU and a clock that counts instructions, so nothing in it runs out of time on a busy
host. A parallel one has several CPUs, and the host's clock.
"""

import contextlib
import functools
import io
import itertools
import marshal
import os
import shutil
import socket
import struct
import subprocess
import tarfile
from pathlib import Path
from typing import NamedTuple

from gdbprof.linux import syscalls
from tests.live.profiles import Profile
from tests.vm import images

PROJECT = Path(__file__).parent.parent.parent
PATIENCE = 600  # seconds; only a failing test waits this long
USER = 1000
_MACHINES = {
    "arm64": ("-M", "virt", "-cpu", "max,pauth-impdef=on,sve128=on,sme=off", "ttyAMA0"),
    "amd64": ("-M", "q35", "-cpu", "Nehalem", "ttyS0"),
}


class Done(NamedTuple):
    returncode: int
    stdout: str
    stderr: str


class Guest:
    def __init__(self, system, folder):
        self.system, self.folder = system, folder
        self.root = images.root_folder(system.root) / "tree"  # its files, on the host
        self.spare_socket = folder / "spare"  # leads to /dev/spare
        self._numbers = itertools.count()
        has_own = (self.root / f"usr/bin/python{system.root.controller}").exists()
        self.controller = (
            "python3" if has_own else f"/opt/python-{system.root.controller}/bin/python"
        )
        images.write_initrd(system, folder / "initrd")
        *model, console = _MACHINES[system.root.arch]
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(PATIENCE)
        disk = self.root.parent / "disk"
        argv = [
            *(f"qemu-system-{images.CPUS[system.root.arch]}", *model, "-m", 2000),
            *(("-smp", system.cpus) if system.is_parallel else ("-icount", "shift=1")),
            *("-nodefaults", "-display", "none", "-no-reboot"),
            *("-kernel", images.kernel_folder(system.kernel) / "vmlinuz", "-initrd", "initrd"),
            *("-append", f"console={console} quiet panic=-1 mitigations=off cryptomgr.notests"),
            *("-serial", "file:console", "-device", "virtio-blk-pci,drive=disk"),
            *("-drive", f"if=none,file={disk},format=raw,id=disk,snapshot=on"),
            *("-chardev", f"socket,id=agent,fd={theirs.fileno()}", "-device", "virtio-serial-pci"),
            *("-chardev", "socket,id=spare,path=spare,server=on,wait=off"),
            *("-device", "virtserialport,chardev=agent,name=agent"),
            *("-device", "virtserialport,chardev=spare,name=spare"),
        ]
        with theirs:
            self._qemu = subprocess.Popen(
                list(map(str, argv)),
                cwd=folder,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                preexec_fn=functools.partial(syscalls.die_with, os.getpid()),
            )
        self._replies = self._socket.makefile("rb")
        self._install()

    def close(self):
        self._qemu.kill()
        self._qemu.wait()
        self._replies.close()
        self._socket.close()

    def _install(self):
        site, ignored = self.folder / "site", shutil.ignore_patterns("__pycache__", "*.so")
        for source, place in (
            *(("gdbprof", "gdbprof"), ("gdb_scripts", "gdbprof/gdb_scripts")),
            *(("layouts", "gdbprof/layouts"), ("tests/live", "tests/live")),
            *(("tests/programs", "tests/programs"), ("tests/vm", "tests/vm")),
        ):
            shutil.copytree(PROJECT / source, site / place, ignore=ignored)
        capture, cpu = site / "gdbprof/engines/capture", images.CPUS[self.system.root.arch]
        compiler = f"{cpu}-linux-gnu-gcc", "-O2", "-shared", "-fPIC", *capture.glob("*.c")
        subprocess.run([*compiler, "-o", capture / "libcapture.so"], check=True)
        (site / "bin").mkdir()
        (site / "bin/gdbprof").write_text(f'#!/bin/dash\nexec {self.controller} -m gdbprof "$@"\n')
        (site / "bin/gdbprof").chmod(0o755)
        images.compile_all(self.system.root, site / "gdbprof", site / "tests/live")
        self.put(*site.iterdir(), into="/site")
        self.check("ln -s /site/tests/programs /programs", user=0)

    def _exchange(self, command, user, given=b""):
        environment = {"PATH": "/site/bin:/usr/bin:/bin:/usr/sbin:/sbin", "PYTHONPATH": "/site"}
        environment |= {"HOME": "/home/user" if user else "/tmp", "LANG": "C.UTF-8"}
        request = marshal.dumps((command, user, environment, given), 4)
        try:
            self._socket.sendall(struct.pack("I", len(request)) + request)
            return marshal.loads(self._replies.read(*struct.unpack("I", self._replies.read(4))))
        except BaseException as error:  # also pytest's timeout; a late reply would be misread
            self._qemu.kill()
            console = (self.folder / "console").read_text(errors="replace")
            raise AssertionError(f"no answer to {command}; the console has:\n{console}") from error

    @property
    def is_alive(self):
        return self._qemu.poll() is None

    def run(self, command, user=USER):
        status, *outputs = self._exchange(command, user)
        done = Done(status, *(each.decode(errors="replace") for each in outputs))
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def check(self, command, user=USER):
        done = self.run(command, user)
        assert done.returncode == 0, f"{command}: {done}"
        return done.stdout

    def put(self, *paths, into="/home/user"):
        content = io.BytesIO()
        with tarfile.open(fileobj=content, mode="w") as archive:
            for path in paths:
                archive.add(path, path.name)
        status, _, said = self._exchange(f"tar -x --no-same-owner -C {into}", 0, content.getvalue())
        assert status == 0, said

    def get(self, path):
        """A copy on the host."""
        status, content, said = self._exchange(f"cat {path}", 0)
        assert status == 0, said
        copy = self.folder / f"{next(self._numbers)}-{os.path.basename(path)}"
        copy.write_bytes(content)
        return copy

    def set(self, setting, value):
        """One of the kernel's, such as kernel.yama.ptrace_scope."""
        self.check(f"echo {value} > /proc/sys/{setting.replace('.', '/')}", user=0)

    @contextlib.contextmanager
    def started(self, command, user=USER):
        """Gives the pid of a program once it has printed a line, and kills its session after."""
        pipe = f"ready-{next(self._numbers)}"
        script = f"mkfifo {pipe}; exec 3<>{pipe}; setsid {command} <&3 >{pipe}.out 2>&1 & pid=$!"
        script += f"; until [ -s {pipe}.out ]; do kill -0 $pid || exit; sleep 0.01; done"
        pid, said = self.check(f"{script}; echo $pid; cat {pipe}.out", user).split("\n", 1)
        try:
            assert said.startswith("ready"), said
            yield int(pid)
        finally:
            if self.is_alive:
                self.run(f"kill -KILL -{pid}", user)

    def record(self, arguments, user=USER, **display):
        """`arguments` must end the run, with a duration or a command that ends."""
        path = f"{next(self._numbers)}.gdbprof"
        self.check(f"gdbprof record -o {path} {arguments}", user)
        return Profile(self.get(path), **display)
