"""For a recording: look up what each sampled sleeping thread waits for, once for each wait.

This runs after the thread has been released, so it adds nothing to the pause. But by then the wait
may be over, and a descriptor or a frame's memory may have been reused. So a cause is kept only if
the thread's run count shows that it has not run since the copy. A shorter wait keeps its cause only
where the copy itself proves it. Any other wait has none, and reports infer one from the stack.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from gdbprof.cpython.frame_groups import Chain
from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.objects.types import Types
from gdbprof.linux import calls, proc
from gdbprof.model.causes import Cause
from gdbprof.model.log import ignored
from gdbprof.model.memory import WORD, Memory, Unreadable, read_int
from gdbprof.model.samples import Gil, State
from gdbprof.model.snapshots import Block, Moment, Snapshot, Suspended
from gdbprof.targets.linux_process import LinuxProcess
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import TargetReader, ThreadCopy
from gdbprof.waits.channels import ACTIONS, Channels, any_of
from gdbprof.waits.objects import AwaitedObjects, Sighting
from gdbprof.waits.owners import Owners
from gdbprof.waits.peers import Peers
from gdbprof.waits.tasks import OnDescriptor, awaited_by

_HOLDABLE = ("Lock", "RLock", "Future", "asyncio.Lock")
_FUTEX_WAIT, _FUTEX_COMMAND, _FUTEX_PRIVATE = 0, 0x7F, 0x80
_CONTENDED = 2  # the value of a mutex that has waiters, in glibc
_MUTEX_OWNER = 8  # bytes into a pthread_mutex_t
_P_PID = 1
_TIMED = (*calls.SLEEPS, *calls.POLLS)
_MAX_POLLED = 4  # descriptors of one poll that are looked up
_TASK_FRAMES = 12
_MAX_REMEMBERED, _MAX_POSTPONED = 10_000, 1000


class Looked(NamedTuple):
    snapshot: Snapshot
    # Threads to copy again at the next tick, even if they have not run.
    outdated: Iterable[int] = ()


class CauseFinder:
    def __init__(self) -> None:
        self._peers = Peers()
        self._processes: dict[int, _Process] = {}  # by pid

    def forget(self, pid: int) -> None:
        self._processes.pop(pid, None)

    def look_up(
        self,
        reader: TargetReader,
        copy: ThreadCopy,
        snapshot: Snapshot,
        signature: Hashable,
        moments: Sequence[Moment],
    ) -> Looked:
        """Add the cause of the thread's wait, its locks, and the causes of its tasks' waits.

        `signature` is that of its sleep, which ends with its run count from before the copy.
        """
        if not isinstance(target := reader.target, LinuxProcess):
            return Looked(snapshot)
        process = self._processes.get(target.pid)
        if not (process and process.target is target and process.runtime is copy.runtime):
            process = self._processes[target.pid] = _Process(target, copy, self._peers)
        runs = signature[-1] if isinstance(signature, tuple) else signature
        ticks = range(moments[0].tick, moments[-1].tick + 1)
        return _Lookup(process, copy, snapshot, runs, ticks).result()


class _Process:
    """What is remembered of one program in one process."""

    def __init__(self, target: LinuxProcess, copy: ThreadCopy, peers: Peers) -> None:
        self.target, self.runtime = target, copy.runtime
        self.channels = Channels(target.pid, peers) if isinstance(target, LiveProcess) else None
        self.owners = Owners(target.memory)
        self.objects: AwaitedObjects | None = None
        if runtime := copy.runtime:
            objects = Objects(Types(target.memory, runtime.layout), runtime.stacks.strings)
            self.objects = AwaitedObjects(objects, runtime.stacks)
        self.is_contended = False  # a thread has waited for a Lock or a Future, so holders matter
        self.tick = -1
        # By task, its last copy and the cause found for that.
        self.tasks: dict[int, tuple[object, Cause | None]] = {}
        # The thread and run count of each recent wait whose holder was not found.
        self.postponed: deque[tuple[int, Hashable]] = deque(maxlen=_MAX_POSTPONED)
        self._inner_ids: dict[int, int] = {}

    def inner_id(self, tid: int) -> int:
        """The thread's id in its own pid namespace, which is how a mutex records its owner."""
        if tid not in self._inner_ids:
            if len(self._inner_ids) > _MAX_REMEMBERED:
                self._inner_ids.clear()
            self._inner_ids[tid] = tid
            with ignored(OSError):
                self._inner_ids[tid] = proc.inner_id(tid) if self.channels else tid
        return self._inner_ids[tid]


class _Copied:
    """Memory that is read from the copied stacks where possible, and otherwise from the process."""

    def __init__(self, stacks: Sequence[Block], now: Memory) -> None:
        self._stacks, self._now = stacks, now
        self.is_as_copied = True  # everything read so far came from the copy

    def read_some(self, address: int, size: int) -> bytes:
        for start, content in self._stacks:
            if 0 <= address - start < len(content):
                return content[address - start : address - start + size]
        self.is_as_copied &= size <= 0
        return self._now.read_some(address, size)

    def gather(self, spans: bytes, size: int) -> bytes:
        self.is_as_copied = False
        return self._now.gather(spans, size)


class _Lookup:
    """The lookup of the causes and locks of one snapshot."""

    def __init__(
        self, process: _Process, copy: ThreadCopy, snapshot: Snapshot, runs: Hashable, ticks: range
    ) -> None:
        self._process, self._copy, self._snapshot = process, copy, snapshot
        self._runs, self._ticks, self._tid = runs, ticks, snapshot.tid
        self._outdated: list[int] = []
        self._python = copy.python if copy.python and copy.python.states else None
        self._objects = process.objects if self._python and not snapshot.python.damage else None
        self._interpreter = self._python.states[0].interpreter if self._python else 0
        if self._objects and process.tick != ticks[-1]:
            process.tick = ticks[-1]
            self._objects.objects.types.doubt()

    def result(self) -> Looked:
        snapshot, cause, locks = self._snapshot, None, tuple[int, ...]()
        state = snapshot.status.state
        if state in (State.SLEEPING, State.UNINTERRUPTIBLE) and self._copy.gil is not Gil.WAITING:
            with ignored(OSError, Unreadable):
                cause = self._cause()
            if state is State.UNINTERRUPTIBLE and self._process.channels:
                inside = self._process.channels.in_kernel(self._tid, cause)
                cause = inside if (cause and cause.kind == "file") or self._is_still() else cause
        if self._process.is_contended or self._process.owners:
            with ignored(OSError, Unreadable):
                locks = self._locks()
        suspended = snapshot.suspended and tuple(map(self._with_cause, snapshot.suspended))
        if cause or locks or suspended:
            snapshot = snapshot._replace(cause=cause, locks=locks, suspended=suspended)
        return Looked(snapshot, self._outdated)

    def _is_still(self) -> bool:
        """True if the thread has not run since before the copy, so it is still in that wait."""
        with ignored(OSError):
            thread = self._process.target.threads.get(self._tid)
            return bool(thread and self._runs) and self._runs == (thread and thread.run_count())
        return False

    def _cause(self) -> Cause | None:
        context, target = self._copy.context, self._process.target
        call = context.syscall
        if not (call and context.registers):
            return None
        given = [each or 0 for each in target.arch.arguments(context.registers, context.result)]
        if context.futex:
            return self._mutex(context.futex, given) or self._object(context.futex)
        if call in ("wait4", "waitid"):
            return self._child(
                calls.int_argument(given[0] if call == "wait4" else given[1]), given, call
            )
        if call in _TIMED and (pid := self._awaited_popen()):
            return self._child(pid, given, call)
        if call in calls.SLEEPS:
            return Cause("timer")
        if call in ACTIONS:
            return self._descriptors(
                [(calls.int_argument(given[0]), ACTIONS[call])], is_copied=True
            )
        if call not in (*calls.POLLS, "fcntl"):
            return None
        memory = _Copied(self._copy.stacks, target.memory)
        blockage = calls.blockage_of(call, given, None, memory)
        if call == "fcntl":
            is_lock = blockage.lock_kind is not None
            return (
                self._descriptors([(calls.int_argument(given[0]), "lock")], True)
                if is_lock
                else None
            )
        if not blockage.polled:
            return Cause("timer") if memory.is_as_copied or self._is_still() else None
        if len(blockage.polled) > _MAX_POLLED:
            return Cause("poll")
        polled = [(fd, "write" if writes else "read") for fd, writes in blockage.polled]
        return self._descriptors(polled, memory.is_as_copied)

    def _awaited_popen(self) -> int:
        """The pid that `subprocess` is waiting for, by polling pipes or by sleeping; or zero."""
        objects, python, runs = self._objects, self._python, self._snapshot.python.runs
        innermost = (frame for run in runs[-2:] for frame in run.frames[-2:])
        if objects and python and any(f.file.endswith("/subprocess.py") for f in innermost):
            return objects.child(objects.innermost(python.first))
        return 0

    def _descriptors(self, wanted: Sequence[tuple[int, str]], is_copied: bool) -> Cause | None:
        """The cause of a wait on descriptors.

        `is_copied` means that the copy gave their numbers.
        """
        if not (channels := self._process.channels):
            return None
        links = [channels.link(self._tid, fd, self._ticks) for fd, _ in wanted]
        if not ((is_copied and all(link.is_steady for link in links)) or self._is_still()):
            return None
        return self._named([(link.text, each[1]) for link, each in zip(links, wanted, strict=True)])

    def _named(self, links: Sequence[tuple[str, str]]) -> Cause | None:
        assert self._process.channels
        found = [self._process.channels.cause(self._tid, *each) for each in links]
        if len(causes := list(filter(None, found))) < len(found):
            self._outdated.append(self._tid)
            return None
        # A socket that has been closed since is in none of the kernel's tables.
        is_nameless = any(each.kind == "socket" and not each.name for each in causes)
        return None if is_nameless and not self._is_still() else any_of(causes)

    def _child(self, pid: int, given: Sequence[int], call: str) -> Cause | None:
        channels, is_by_pid = self._process.channels, call != "waitid" or given[0] == _P_PID
        cause = channels.child(self._tid, pid) if channels and is_by_pid else Cause("child")
        return cause if self._is_still() else None

    def _mutex(self, futex: int, given: Sequence[int]) -> Cause | None:
        """The cause of a wait for a pthread mutex. The controller later finds its symbol."""
        process, command = self._process, given[1] & _FUTEX_COMMAND
        if given[2] & 0xFFFFFFFF != _CONTENDED:
            return None
        owner = read_int(process.target.memory, futex + _MUTEX_OWNER)
        tids = (tid for tid in process.target.threads if process.inner_id(tid) == owner)
        holder = next(tids, 0) if owner > 0 and given[1] & _FUTEX_PRIVATE else 0
        if not holder and command != _FUTEX_WAIT:
            return None
        if holder and process.owners.watch(futex, futex + _MUTEX_OWNER, is_thread_id=True):
            self._outdated.append(holder)
        return Cause("mutex", address=futex, holder=holder if self._is_still() else 0)

    def _object(self, futex: int) -> Cause | None:
        objects, python, target = self._objects, self._python, self._process.target
        if not (objects and python and (frames := objects.innermost(python.first))):
            return Cause("futex", address=futex)
        is_direct = objects.takes_a_lock(frames)
        if not (is_direct or self._is_still()):  # the search would be in vain
            return None
        sp = self._copy.context.registers[target.arch.sp] or 0
        memory = _Copied(self._copy.stacks, target.memory)
        sighting = objects.sight(frames, self._interpreter, futex, sp, memory)
        if self._is_still():
            return self._sighted(sighting) if sighting else Cause("futex", address=futex)
        # The copy has the futex's address, and a lock keeps its futex. Only its owner has changed.
        is_on_stack = futex in (self._copy.context.stack_range or ())
        if sighting and is_direct and (self._copy.stacks or not is_on_stack):
            return self._sighted(sighting._replace(awaited=sighting.awaited._replace(owner=0)))
        return None

    def _sighted(self, sighting: Sighting) -> Cause:
        assert self._objects
        process, awaited = self._process, sighting.awaited
        threads, kind, address = process.target.threads, awaited.kind, awaited.address
        holder = self._thread_with(awaited.owner) if awaited.owner else 0
        if kind == "RLock":
            owner_at = address + self._objects.objects.at["object.body"] + WORD
            if process.owners.watch(address, owner_at, is_thread_id=False):
                self._outdated.append(holder)
        elif kind in ("Lock", "Future") and not process.is_contended:
            process.is_contended = True
            self._outdated += threads
        name = "" if kind == "threads" else self._objects.name(sighting, self._interpreter)
        action = awaited.method if kind.endswith("Queue") else ""
        return Cause(kind, name, action, address if kind in _HOLDABLE else 0, holder)

    def _thread_with(self, pointer: int) -> int:
        """The id of the thread that has this thread pointer, or zero.

        A thread that has only just started may not be listed yet. The waiter is then looked up
        once more, at the next tick.
        """
        process = self._process
        for tid, thread in list(process.target.threads.items()):
            with ignored(OSError):
                if (thread.thread_pointer or process.target.thread_pointer(tid)) == pointer:
                    return tid
        if (wait := (self._tid, self._runs)) not in process.postponed:
            process.postponed.append(wait)
            self._outdated.append(self._tid)
        return 0

    def _locks(self) -> tuple[int, ...]:
        """The locks that the thread holds. For a running thread, reports call them inferred."""
        process, pointer = self._process, self._copy.context.thread_pointer
        is_asleep = self._snapshot.status.state is not State.RUNNING
        found = []
        if process.owners:
            found = process.owners.held_by(pointer, process.inner_id(self._tid))
        is_still = is_asleep and self._is_still()
        if is_asleep and not is_still and self._copy.gil is not Gil.WAITING:
            found = []
        if process.is_contended and self._objects and self._python:
            found += self._objects.held(self._python.first, is_still)
        return tuple(sorted(set(found)))

    def _with_cause(self, suspended: Suspended) -> Suspended:
        extras, known = self._copy.extras, self._process.tasks
        copies = (each.tasks.get(suspended.address) for each in (extras.tasks if extras else ()))
        if not (self._objects and (task := next(filter(None, copies), None))):
            return suspended
        # The same copy is given again for as long as the task has not moved.
        if known.get(suspended.address, (None,))[0] is not task:
            if len(known) >= _MAX_REMEMBERED:
                known.clear()
            with ignored(OSError, Unreadable):
                postponed = len(self._outdated)
                cause = self._of_task(task.chain)
                if len(self._outdated) == postponed:
                    known[suspended.address] = task, cause
        copy, cause = known.get(suspended.address, (None, None))
        return suspended._replace(cause=cause) if copy is task else suspended

    def _of_task(self, chain: Chain) -> Cause | None:
        """What a task awaits. If its thread has run since, the task's frames must be unchanged."""
        objects, extras, runtime = self._objects, self._copy.extras, self._process.runtime
        assert objects and extras and runtime
        found = awaited_by(objects, objects.frames(chain, extras.codes, _TASK_FRAMES))
        if found is None or isinstance(found, Cause):
            return found
        channels, link = self._process.channels, ""
        if isinstance(found, OnDescriptor) and channels:
            link = channels.link(self._tid, found.fd, self._ticks).text
        memory = self._process.target.memory
        now = (runtime.stacks.read_frame(memory, at) == raw for at, raw in chain.items())
        if not (self._is_still() or all(now)):
            return None
        if isinstance(found, Sighting):
            return self._sighted(found)
        return self._named([(link, found.action)]) if link else None
