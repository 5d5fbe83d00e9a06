"""Tell one turn of an event loop from the next.

Samples seldom catch a busy loop in its poll, so stacks alone cannot tell one long callback from
many short ones. But each loop reads the clock when it has polled, and keeps the value.
"""

from __future__ import annotations

from gdbprof.cpython.concurrency.tasks import running_loop
from gdbprof.cpython.frame_groups import PythonCopy
from gdbprof.cpython.layout import TAG_BITS
from gdbprof.cpython.objects.memo import Memo
from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.stack import StackReader, ThreadState
from gdbprof.cpython.variables import slots_of
from gdbprof.model.log import ignored
from gdbprof.model.memory import WORD, Unreadable
from gdbprof.model.snapshots import Turns

# A loop's function: the end of its file's name, and the variable that has the time.
_IN_PYTHON = {
    "_run_once": ("asyncio/base_events.py", "end_time"),
    "unrolled_run": ("trio/_core/_run.py", "now"),
}
_UV_TIME = 504  # in uv_loop_t, less its one mutex; libuv keeps this layout throughout version 1


class LoopTurns:
    """Reads loops' clocks after the thread has resumed, so a turn may seem to end early."""

    def __init__(self, objects: Objects, stacks: StackReader, cache: bool) -> None:
        self._objects = objects
        self._stacks = stacks
        self._slots = Memo(objects, _slot_of, cache)
        self._loops = Memo(objects, running_loop, cache)

    def in_python(self, python: PythonCopy) -> Turns:
        objects = self._objects
        for address, code in python.codes.items():
            file, variable = _IN_PYTHON.get(code.function.name, ("", ""))
            if not (file and code.function.file.endswith(file)):
                continue
            with ignored(Unreadable):
                slot = objects.at["frame.locals"] + WORD * self._slots.get((address, variable))
                for frame in self._stacks.frames_of(python, address):
                    if value := objects.word(frame + slot) & ~TAG_BITS:
                        return Turns(objects.real(value), has_loop=True)
                    break
            return Turns(has_loop=True)
        return Turns()

    def of_uvloop(self, state: ThreadState, syscall: str, mutex_size: int) -> Turns:
        objects = self._objects
        with ignored(Unreadable):
            loop = self._loops.get(state.address)
            if objects.is_a(loop, "uvloop.loop.Loop"):
                inner = objects.word(loop + objects.at["object.body"] + WORD)  # after the vtable
                if syscall.startswith("epoll") or objects.word(inner) != loop:
                    return Turns(has_loop=True)
                return Turns(objects.word(inner + _UV_TIME + mutex_size), has_loop=True)
        return Turns()


def _slot_of(objects: Objects, key: tuple[int, str]) -> int:
    code, variable = key
    names = [slot.name for slot in slots_of(objects, code)]
    if variable not in names:
        raise Unreadable(f"the loop has no variable {variable}")
    return names.index(variable)
