"""Put a wait for one of Python's locks, queues, futures or threads into words, with its holder."""

from __future__ import annotations

from dataclasses import replace

from gdbprof.model.waits import Awaited, Wait
from gdbprof.waits.graph import Waiter
from gdbprof.waits.process import HELD_BY, DumpedProcess, Seen

_SIGNALS = {
    "futures": "for futures",
    "Queue.get": "for an item in {}",
    "Queue.put": "for room in {}",
    "Queue.join": "for the work in {} to be done",
    "SimpleQueue": "for an item in {}",
}
# Only Python code of the same process can end a wait for these.
_PRIVATE = ("Event", "Condition", "Semaphore", "Barrier", "Queue", "SimpleQueue", "futures")
_BY_HAND = frozenset({"acquire", "release"})
_FROM_WITH = "That {holder} holds {lock} is inferred from its `with` block."
_FROM_ID = (
    "That {holder} holds {lock} is inferred from its id, which a thread that has ended"
    " may have had before it."
)
_FROM_FORK = (
    "The holder is not known. The process was forked, so a thread that is gone may have held the"
    " lock at the fork. Or this thread took the lock itself, with `acquire()`."
)


def python_waiter(process: DumpedProcess, each: Seen, awaited: Awaited) -> Waiter:
    kind, name, method = awaited.kind, awaited.name, awaited.method
    thread, what = each.dump.thread.name, _described(awaited)
    owners = process.with_pointers(awaited.owner)
    if kind in ("Thread", "threads"):
        alone = "for the other threads to end" if kind == "threads" else f"for the end of {what}"
        wait = Wait("Thread", name, "for the end" if owners else alone, " of", owners)
        return Waiter(thread, wait, outsiders=frozenset() if owners else process.python_threads)
    if kind == "import lock":
        return Waiter(thread, Wait(kind, name, f"for the import of `{name}`", ", begun by", owners))
    if kind == "Future":
        return _for_future(process, thread, awaited, what)
    if kind not in ("Lock", "RLock", "buffered file"):
        text = _SIGNALS.get(f"{kind}.{method}") or _SIGNALS.get(kind, "for {}")
        # The Queue and the Event of `multiprocessing` wait for a lock that processes share.
        is_private = kind in _PRIVATE and each.blockage.is_private_futex
        wait = Wait(kind, name, text.replace("{}", what))
        return Waiter(thread, wait, outsiders=process.python_threads if is_private else frozenset())
    what = f"the lock of {what}" if kind == "buffered file" else what
    wait = Wait(kind, name or f"{awaited.address:#x}", f"for {what}", HELD_BY, owners)
    if kind == "Lock":
        return _for_lock(process, each, wait, awaited.address)
    if awaited.owner and not owners and all(process.by_pointer):
        return Waiter(thread, process.abandoned(wait))
    if kind == "RLock" and owners and not _is_seen_to_hold(process, awaited):
        return Waiter(thread, replace(wait, is_inferred=True), inference=_FROM_ID)
    return Waiter(thread, wait)


def _described(awaited: Awaited) -> str:
    kind, name = awaited.kind, awaited.name
    if awaited.method == "inside":
        return f"the {kind} inside `{name}`"
    article = "an" if kind[0] in "EiR" else "a"
    return f"{kind} `{name}`" if name else f"{article} {kind} at {awaited.address:#x}"


def _for_lock(process: DumpedProcess, each: Seen, wait: Wait, address: int) -> Waiter:
    """A Lock has no owner: any thread may release it, also in the middle of a `with` block.

    A `with` block is trusted only if no function on any stack calls `acquire` or `release`.
    """
    claimants = tuple(process.claimants.get(address, ()))
    waiter = Waiter(
        each.dump.thread.name,
        wait,
        outsiders=process.python_threads,
        outsiders_may="any thread may release a Lock",
    )
    if len(claimants) == 1:
        wait = replace(wait, holders=claimants, is_inferred=True)
        is_by_hand = bool(process.methods_named & _BY_HAND)
        outsiders = waiter.outsiders if is_by_hand else frozenset()
        return waiter._replace(wait=wait, inference=_FROM_WITH, outsiders=outsiders)
    is_alone = len(process.threads) == 1 and not (claimants or each.blockage.has_timeout)
    if is_alone and process.is_forked:
        text = f"{wait.text}, which no other thread is there to release"
        wait = replace(wait, text=text, is_abandoned=True, is_inferred=True)
        return waiter._replace(wait=wait, inference=_FROM_FORK)
    return waiter


def _is_seen_to_hold(process: DumpedProcess, awaited: Awaited) -> bool:
    """True if the owner's stack supports its claim. Thread ids are reused, and RLocks store ids."""
    owner = process.by_pointer[awaited.owner].blockage
    return awaited.address in owner.claims or not _BY_HAND.isdisjoint(owner.methods_named)


def _for_future(process: DumpedProcess, thread: str, awaited: Awaited, what: str) -> Waiter:
    if runners := tuple(process.claimants.get(awaited.address, ())):
        wait = Wait("Future", awaited.name, f"for {what}", ", which is being run by", runners)
        return Waiter(thread, wait)
    link, runners = ", which is queued for", process.with_pointers(*awaited.workers)
    if not runners:
        link = ", which can be run only by the event loop of"
        runners = process.with_pointers(awaited.owner) or tuple(
            each.who for each in process.threads if awaited.address in each.blockage.scheduled
        )
    is_open = not runners or "cancel" in process.methods_named
    return Waiter(
        thread,
        Wait("Future", awaited.name, f"for {what}", link, runners),
        outsiders=process.python_threads if is_open else frozenset(),
        outsiders_may="any thread may cancel a future that has not started",
    )
