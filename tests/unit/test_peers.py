"""The names of this process's own sockets, by sock_diag and by /proc."""

import contextlib
import os
import socket

import pytest

from gdbprof.linux import sockets
from gdbprof.waits import peers
from gdbprof.waits.peers import Peers


def name(known, connection):
    return known.name(os.getpid(), os.fstat(connection.fileno()).st_ino)


def no_sock_diag():
    raise OSError("this kernel has no sock_diag")


@pytest.fixture(autouse=True)
def _no_limit(monkeypatch):
    monkeypatch.setattr(peers, "_BURST", 60.0)


@pytest.mark.parametrize("by_proc", [False, True])
def test_a_connection_goes_by_its_servers_address_at_both_ends(monkeypatch, by_proc):
    if by_proc:
        monkeypatch.setattr(sockets, "own_tcp_ends", no_sock_diag)
    with contextlib.ExitStack() as held:
        server, known = held.enter_context(socket.create_server(("127.0.0.1", 0))), Peers()
        address, client = (
            f"127.0.0.1:{server.getsockname()[1]}",
            held.enter_context(socket.socket()),
        )
        client.bind(("127.0.0.1", 0))
        assert name(known, server) == address
        client.connect(server.getsockname())
        assert name(known, client) == address
        assert name(known, held.enter_context(server.accept()[0])) == f"a client of {address}"
        datagrams = held.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        datagrams.connect(server.getsockname())
        assert name(known, datagrams) == address
        assert [name(known, held.enter_context(end)) for end in socket.socketpair()] == ["", ""]


def test_no_table_is_read_once_their_share_of_the_time_is_spent(monkeypatch):
    monkeypatch.setattr(peers, "_BURST", 0.0)
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert name(Peers(), server) is None
