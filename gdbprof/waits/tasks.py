"""For a recording: what a suspended asyncio task awaits, from its innermost frames in asyncio."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gdbprof.cpython.frame_contents import LiveFrame
from gdbprof.cpython.objects import dicts
from gdbprof.cpython.objects.reader import Objects
from gdbprof.model.causes import Cause
from gdbprof.model.waits import Awaited
from gdbprof.waits.objects import AwaitedObjects, Sighting

_CLASSES = ("Condition", "Lock", "Semaphore", "Event", "Barrier", "Queue")
_METHODS = ("acquire", "__aenter__", "wait", "wait_for", "get", "put", "join")
_ON_STREAMS = {"_wait_for_data": "read", "drain": "write"}
_ON_SOCKETS = {
    **dict.fromkeys(("sock_recv", "sock_recv_into", "sock_recvfrom"), "read"),
    **dict.fromkeys(("sock_sendall", "sock_sendto"), "write"),
    "sock_connect": "connect",
    "sock_accept": "accept",
}


class OnDescriptor(NamedTuple):
    fd: int
    action: str


def awaited_by(
    awaited: AwaitedObjects, frames: Sequence[LiveFrame]
) -> Cause | Sighting | OnDescriptor | None:
    """`frames` are the task's, innermost first. Raises Unreadable."""
    inner = next((n for n, frame in enumerate(frames) if not _in_asyncio(frame)), len(frames))
    objects = awaited.objects
    if inner and frames[0].function.name == "sleep":
        return Cause("timer")
    # The outermost call is the most telling: a Condition's `wait` also acquires its Lock.
    for frame in reversed(frames[:inner]):
        function, own = frame.function.name, awaited.variables(frame)
        address = own.get("self", 0)
        if function in _ON_STREAMS:
            return _on_transport(objects, address, _ON_STREAMS[function])
        if function in _ON_SOCKETS and objects.is_a(own.get("sock", 0), "_socket.socket"):
            return OnDescriptor(objects.number(own["sock"], "object.body"), _ON_SOCKETS[function])
        for kind in _CLASSES if function in _METHODS else ():
            if objects.is_a(address, kind):
                outside, method = frames[inner:], function if kind == "Queue" else ""
                return Sighting(
                    Awaited(f"asyncio.{kind}", "", address, method=method),
                    awaited.scopes(outside),
                    awaited.place(outside[0]) if outside else None,
                )
    return None


def _in_asyncio(frame: LiveFrame) -> bool:
    return frame.function.file.rpartition("/")[0].endswith("/asyncio")


def _on_transport(objects: Objects, stream: int, action: str) -> OnDescriptor | None:
    """Find a stream's socket, looking through TLS. uvloop's transports do not show theirs."""
    transport = dicts.attribute(objects, stream, "_transport")
    if protocol := dicts.attribute(objects, transport, "_ssl_protocol"):
        transport = dicts.attribute(objects, protocol, "_transport")
    fd = dicts.attribute(objects, transport, "_sock_fd")
    fd = fd or dicts.attribute(objects, transport, "_fileno")
    return OnDescriptor(objects.integer(fd), action) if fd else None
