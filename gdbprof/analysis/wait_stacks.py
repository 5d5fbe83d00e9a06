"""For `--waits` in a flame graph or any other format: each waiting stack under its object.

Below a lock's waiter follows the stack of the thread that held the lock at the same tick.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from gdbprof.analysis.display import Label
from gdbprof.analysis.lock_holders import Holding, LockHolders, can_be_held
from gdbprof.analysis.tree import CallTree
from gdbprof.analysis.wait_objects import WaitObjects
from gdbprof.model.frames import Kind
from gdbprof.recording.reader import RecordingReader


def wait_marker(
    tree: CallTree,
    recording: RecordingReader,
    merge_nodes: Sequence[int],
    objects: WaitObjects,
    holders: Callable[[], LockHolders],
) -> Callable[[int, int, int, int, int], int]:
    """A function from a sample's node, status, merge, thread and tick to its new node."""
    under = cache(lambda top: tree.grafter(tree, top))
    waiting_of = cache(objects.of)

    @cache
    def marked(node: int, title: str, holding: Holding | None) -> int:
        node = under(tree.add([Label(Kind.MARKER, f"[waits for {title}]")]))(node)
        if holding is None:
            return node
        thread = recording.threads[holding.thread]
        who = (thread.name or f"thread {thread.tid}") + ", inferred" * holding.is_inferred
        node = tree.add([Label(Kind.MARKER, f"[held by {who}]")], node)
        return under(node)(merge_nodes[holding.merge])

    def mark(node: int, status: int, merge: int, thread: int, tick: int) -> int:
        waiting = waiting_of(status, merge)
        holding = holders().of(waiting, thread, tick) if can_be_held(waiting.object.kind) else None
        return marked(node, waiting.object.title, holding)

    return mark
