"""A make-believe machine for gdb to unwind, from which the rule that it used can be read off.

Unwinding a real stack costs gdb 0.15 ms a frame, every time. So it is shown each code address
once, on a machine where every register and every word of memory holds a value that says where it
came from. The caller's registers, as gdb computes them, then spell out formulas such as "the word
at rsp + 40", which gdbprof.stacks.unwind applies to any number of real snapshots.

All those values are odd, so that a rule which rounds an address gives no formula, and not a wrong
one. Such a rule is asked for again, with the low bits that the real registers have.

Code reads as zeros. Seeing real instructions, gdb would put guesses about epilogues before the
unwind data, and the address asked about is often the last byte of a call, not an instruction.
"""

from __future__ import annotations

import re
import socket
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gdbprof.arch import Architecture
from gdbprof.model.memory import WORD
from gdbprof.model.rules import Formula

CODE_LIMIT = 1 << 46  # libraries are loaded below, and made-up values lie above
_REGION = 1 << 30  # each value is the middle of a region, so that offsets from it can be told
_MAX_REGIONS = 60_000
LISTED_AT = 1 << 32  # where bytes are shown to be disassembled
LOW_BITS = 4095
_PACKET = re.compile(rb"\$([^#]*)#..", re.DOTALL)
_REPLIES = {
    b"?": b"S05",
    b"qSupported": b"PacketSize=4000;QStartNoAckMode+",
    b"QStartNoAckMode": b"OK",
    b"qAttached": b"1",
    b"D": b"OK",
}


class FrameState(NamedTuple):
    """A real frame, which gdb is shown for the values of its variables."""

    registers: Sequence[int | None]
    read: Callable[[int, int], bytes]


class Machine:
    def __init__(self, arch: Architecture) -> None:
        self._arch = arch
        self.pc = 0
        self.listed = b""
        self._origins: list[int | None] = []  # for each region, the address that it was read from
        self._values: dict[int, int] = {}
        self.reset(0)

    def reset(self, pc: int, low_bits: Sequence[int] = (), loaded: int = 0) -> None:
        """Start afresh.

        `low_bits` are each register's low bits, and `loaded` those of each word.
        """
        self.pc = pc
        self.real: FrameState | None = None
        self._low_bits, self._loaded = low_bits, loaded if low_bits else 1
        self._origins = [None] * len(self._arch.registers)
        self._values.clear()

    def _middle(self, region: int) -> int:
        low = self._low_bits[region] if region < len(self._low_bits) else self._loaded
        return CODE_LIMIT + region * _REGION + _REGION // 2 + low

    def _region(self, value: int) -> int | None:
        region = (value - CODE_LIMIT) // _REGION
        return region if 0 <= region < len(self._origins) else None

    def registers(self) -> list[int | None]:
        own = (
            self.real.registers
            if self.real
            else map(self._middle, range(len(self._arch.registers)))
        )
        return [self.pc if n == self._arch.pc else value for n, value in enumerate(own)]

    def word(self, address: int) -> int:
        if self._region(address) is None or len(self._origins) >= _MAX_REGIONS:
            return 0
        if address not in self._values:
            self._values[address] = self._middle(len(self._origins))
            self._origins.append(address)
        return self._values[address]

    def read(self, address: int, size: int) -> bytes:
        if 0 <= address - LISTED_AT < len(self.listed):
            return self.listed[address - LISTED_AT :][:size].ljust(size, b"\0")
        if self.real:
            return self.real.read(address, size)
        first = address - (address - self._loaded) % WORD
        words = [self.word(at) for at in range(first, address + size, WORD)]
        return struct.pack(f"<{len(words)}Q", *words)[address - first :][:size]

    def formula(self, value: int | None) -> Formula | None:
        """The formula for a value. None if no sum and no load explains it."""
        offsets: list[int] = []
        while value is not None:
            if (region := self._region(value)) is None:
                return None
            offsets.insert(0, value - self._middle(region))
            if offsets[0] % WORD:
                return None
            if region < len(self._arch.registers):
                return Formula(region, tuple(offsets))
            value = self._origins[region]
        return None


class Stub:
    """Serves a `Machine` over as much of gdb's remote protocol as unwinding needs."""

    def __init__(self, connection: socket.socket, machine: Machine) -> None:
        self._connection = connection
        self._machine = machine
        self._received = b""
        self._acknowledge = b"+"

    def serve(self) -> None:
        """Answer what has arrived."""
        data = self._connection.recv(1 << 14)
        if not data:
            raise ConnectionResetError
        self._received += data
        while found := _PACKET.search(self._received):
            self._received = self._received[found.end() :]
            reply = self._reply(found[1])
            packet = b"%s$%s#%02x" % (self._acknowledge, reply, sum(reply) & 255)
            self._connection.sendall(packet, socket.MSG_NOSIGNAL)
            if found[1] == b"QStartNoAckMode":
                self._acknowledge = b""

    def _reply(self, packet: bytes) -> bytes:
        if packet == b"g":
            return b"".join(
                b"x" * 2 * WORD
                if value is None
                else struct.pack("<Q", value % (1 << 64)).hex().encode()
                for value in self._machine.registers()
            )
        if packet.startswith(b"m"):
            address, size = (int(number, 16) for number in packet[1:].split(b","))
            return self._machine.read(address, size).hex().encode() or b"E01"
        if packet.startswith((b"H", b"T")):
            return b"OK"
        return _REPLIES.get(packet.partition(b":")[0], b"")
