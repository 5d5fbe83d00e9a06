"""One process's growth as blocks of bytes, each with its stack and the times it was freed at."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from gdbprof.growth.account import RECENT, Account, Backing, Block, Certainty, Freed
from gdbprof.growth.charging import Charger
from gdbprof.growth.movements import Fall, Rise, Sampled, copies, in_order, level, movements
from gdbprof.model.growth import Page, Release, Resident, Timing, Touch

_TEMPORARY = 0.1  # the share of its bytes that a place which makes temporaries leaves at most
_LOOK_AHEAD = 64  # touches after a fall that may show where the freed memory was


class Ledger:
    def __init__(
        self,
        readings: Sequence[Resident],
        touches: Sequence[Touch],
        places: Sequence[Hashable],
        releases: Sequence[Release],
    ) -> None:
        """Readings and touches are in the order of time. `places` is as for `Charger`."""
        self._touches = touches
        self.blocks: list[Block] = []
        self._freed: list[Freed] = []
        self._straddling: dict[Block, int] = {}  # each with the touch before it, at another place
        copied = copies(readings, touches)
        first = in_order(readings[:1], touches[:1])
        for backing in (Backing.ANONYMOUS, Backing.MAPPED) if first else ():
            moves = list(movements(readings, touches, copied, backing))
            charger = Charger(touches, places, (each for each in moves if isinstance(each, Rise)))
            account = Account(level(first[0], backing), releases)
            for move in moves:
                if isinstance(move, Fall):
                    account.fall(move.time, move.size, self._faults_after(move))
                elif isinstance(move, Sampled):
                    account.grow(self._sampled(move, backing))
                else:
                    for block in self._charged(move, charger, backing, places):
                        account.grow(block)
            self._close(account)
        # Inherited pages were part of the resident size before they were copied.
        account = Account(0, releases)
        for index, size in enumerate(copied):
            if size:
                account.grow(
                    self._sampled(Sampled(touches[index].time, size, index), Backing.COPIED)
                )
        self._close(account)
        self._return_survivors(places)
        self.blocks.sort(key=lambda block: block.time)

    def touched(self, end: float = math.inf) -> dict[Block, int]:
        """All the bytes that became resident up to that time, freed or not."""
        return {block: block.size for block in self.blocks if block.time <= end}

    def held(self, time: float = math.inf) -> dict[Block, int]:
        """The bytes of each block that were resident at that time."""
        sizes = self.touched(time)
        for when, block, size in self._freed:
            if when <= time and block in sizes:
                sizes[block] -= size
        return {block: size for block, size in sizes.items() if size}

    def peak_time(self, start: float = 0.0, end: float = math.inf) -> float:
        """When the blocks that grew from `start` on were largest together."""
        changes = [(block.time, block.size) for block in self.blocks if block.time >= start]
        changes += [(when, -size) for when, block, size in self._freed if block.time >= start]
        total, highest, found = 0, 0, start
        for time, change in sorted(changes):
            total += change
            if total > highest and time <= end:
                highest, found = total, time
        return found

    def _close(self, account: Account) -> None:
        account.advance(math.inf)
        self.blocks += account.blocks
        self._freed += account.freed

    def _sampled(self, move: Sampled, backing: Backing) -> Block:
        touch = self._touches[move.touch]
        certainty = {Timing.AT_FAULT: Certainty.EXACT, Timing.AFTER_GROWTH: Certainty.LATER}.get(
            touch.timing, Certainty.ESTIMATED
        )
        return Block(move.time, move.size, move.touch, backing, certainty, touch.address)

    def _charged(
        self, rise: Rise, charger: Charger, backing: Backing, places: Sequence[Hashable]
    ) -> Iterator[Block]:
        """Huge pages lie beside the small ones that were sampled, and are freed with them."""
        for index, size, certainty in charger.charges(rise):
            address = 0
            if index in (rise.next_touch - 1, rise.next_touch):
                assert index is not None
                touch = self._touches[index]
                address = touch.address * (
                    (touch.page is Page.MAPPED) == (backing is Backing.MAPPED)
                )
            block = Block(rise.time, size, index, backing, certainty, address)
            if index and index == rise.next_touch and places[index - 1] != places[index]:
                self._straddling[block] = index - 1
            yield block

    def _return_survivors(self, places: Sequence[Hashable]) -> None:
        """A rise that is charged to the second of two places may have begun at the first.

        If the second place frees nearly all that it is sure to have touched, and the first does
        not, then the part of the rise that was never freed belongs to the first.
        """
        touched, left = Counter[Hashable](), Counter[Hashable]()
        for block in self.blocks:
            if block.touch is not None and block not in self._straddling:
                touched[places[block.touch]] += block.size
                left[places[block.touch]] += block.left

        def is_temporary(index: int) -> bool:
            return left[places[index]] < _TEMPORARY * touched[places[index]]

        for block, before in self._straddling.items():
            if block.left and is_temporary(before + 1) and not is_temporary(before):
                estimated = Certainty.ESTIMATED
                self.blocks.append(Block(block.time, block.left, before, block.backing, estimated))
                block.size, block.left = block.size - block.left, 0
        self.blocks = [block for block in self.blocks if block.size]

    def _faults_after(self, fall: Fall) -> Iterator[range]:
        for touch in self._touches[fall.next_touch : fall.next_touch + _LOOK_AHEAD]:
            if touch.address and touch.time <= fall.time + RECENT:
                reach = touch.faulted // 2
                yield range(touch.address - reach, touch.address + reach + 1)
