"""Run the command of `target remote | COMMAND` ourselves, and give gdb a socket to it.

With a pipe of its own, gdb looks at the command's stderr after every byte, and is far too slow.
"""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator

from gdbprof.gdb.mi import Gdb

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def socket_to(command: str, gdb: Gdb, hear: Callable[[str], object]) -> Iterator[str]:
    """Yield a socket's path, for gdb to connect to once. `hear` gets the command's stderr."""

    def start() -> None:
        with listener.accept()[0] as connection:
            errors, writing = os.pipe()
            # The command ends by itself when gdb has gone. It must have the time to detach.
            subprocess.Popen(
                command,
                shell=True,
                stdin=connection.fileno(),
                stdout=connection.fileno(),
                stderr=writing,
                start_new_session=True,
                preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, []),
            )
        os.close(writing)
        gdb.services[errors] = lambda: listen(errors)

    def listen(errors: int) -> None:
        if said := os.read(errors, 1 << 16).decode(errors="replace"):
            _log.info("the pipe's stderr: %s", said.rstrip())
            hear(said)
        else:
            del gdb.services[errors]
            os.close(errors)

    with (
        tempfile.TemporaryDirectory(prefix="gdbprof-") as folder,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        handle = os.open(folder, os.O_PATH)  # the folder's own path may be too long for a socket
        path = f"/proc/{os.getpid()}/fd/{handle}/pipe"
        listener.bind(path)
        listener.listen()
        gdb.services[listener.fileno()] = start
        try:
            yield path
        finally:
            del gdb.services[listener.fileno()]
            os.close(handle)
