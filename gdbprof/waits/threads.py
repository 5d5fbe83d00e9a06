"""Say what each thread of a dump waits for and who can end that wait, as a graph."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence

from gdbprof.arch import host_architecture
from gdbprof.linux import calls, proc
from gdbprof.linux.descriptors import Descriptors
from gdbprof.linux.memory import live_memory
from gdbprof.linux.threads import LiveThread
from gdbprof.model.log import ignored
from gdbprof.model.samples import State, redacted
from gdbprof.model.waits import Blockage, Holder, Wait
from gdbprof.waits.doubts import with_channel_doubts, with_signal_doubts
from gdbprof.waits.graph import Waiter, WaitGraph
from gdbprof.waits.interpreter_locks import interpreter_wait
from gdbprof.waits.native_locks import native_waiter
from gdbprof.waits.process import DumpedProcess, Seen
from gdbprof.waits.python_locks import python_waiter

MAX_PEERS = 50  # processes outside the dump whose waits are followed


def wait_graph(
    seen: Sequence[Seen], variable_at: Callable[[int, int], str], is_local: bool, redact: bool
) -> WaitGraph:
    """Build the graph of waits. `variable_at` gives the symbol at an address of a process."""
    descriptors, by_process = Descriptors(is_local), dict[int, list[Seen]]()
    for each in seen:
        by_process.setdefault(each.who.pid, []).append(each)
    waiters: dict[Holder, Waiter] = {}
    for threads in by_process.values():
        process = DumpedProcess(threads, variable_at, is_local)
        waiters |= {each.who: _waiter(process, each, descriptors) for each in threads}
    commands = {pid: threads[0].dump.thread.process.command for pid, threads in by_process.items()}
    pending = _awaited_processes(waiters)
    while pending and len(commands) < len(by_process) + MAX_PEERS:
        if (pid := pending.pop(0)) not in commands:
            commands[pid] = ""
            with ignored(OSError):
                commands[pid] = redacted(proc.command(pid)) if redact else proc.command(pid)
                waiters |= (peers := dict(_from_outside(pid, descriptors)))
                pending += _awaited_processes(peers)
    return WaitGraph(waiters, commands)


def _awaited_processes(waiters: Mapping[Holder, Waiter]) -> list[int]:
    return [holder.pid for each in waiters.values() if each.wait for holder in each.wait.holders]


def _waiter(process: DumpedProcess, each: Seen, descriptors: Descriptors) -> Waiter:
    name, status, blockage = each.dump.thread.name, each.dump.status, each.blockage
    if wait := interpreter_wait(process, each):
        return Waiter(name, wait)
    if status.state is State.RUNNING:
        return Waiter(name, None)
    call, is_interruptible = blockage.resumed or status.syscall, True
    if blockage.awaited and not blockage.resumed:
        waiter = python_waiter(process, each, blockage.awaited)
        is_interruptible = blockage.awaited.kind != "buffered file"
    elif blockage.around_futex:
        waiter, is_interruptible = native_waiter(process, each), False
    elif call in calls.SLEEPS:
        waiter = Waiter(name, Wait("time", "", "for time to pass"))
    elif process.is_local:
        waiter = _on_descriptor(each.who, name, call, blockage, descriptors)
    else:
        waiter = Waiter(name, descriptors.wait_of(process.pid, call, blockage))
    if process.is_local and is_interruptible and each.who.tid == process.pid:
        waiter = with_signal_doubts(waiter, process.pid)
    wait = waiter.wait
    if status.state is State.UNINTERRUPTIBLE and process.is_local:
        stack = _kernel_stack(each.who)
        wait = wait or Wait("kernel", "".join(stack[:1]), "in the kernel")
        wait = dataclasses.replace(wait, kernel_stack=stack)
    if wait and blockage.has_timeout:
        wait = dataclasses.replace(wait, has_timeout=True)
    return waiter._replace(wait=wait)


def _on_descriptor(
    who: Holder, name: str, call: str, blockage: Blockage, descriptors: Descriptors
) -> Waiter:
    """Describe a wait on a descriptor.

    A descriptor's number can be reused, so it is named only if the thread sleeps in that very call
    from before the lookup until after it.
    """
    with ignored(OSError), contextlib.closing(LiveThread(who.pid, who.tid)) as thread:
        runs = thread.run_count()
        if _has_arguments(thread.sleep_line(), blockage.arguments):
            waiter = Waiter(name, descriptors.wait_of(who.pid, call, blockage))
            waiter = with_channel_doubts(waiter, who.pid, call, blockage)
            if thread.run_count() == runs:
                return waiter
    # The array of descriptors may have been overwritten.
    if call in calls.POLLS and blockage.polled:
        return Waiter(name, Wait("poll", "", "for events"))
    return Waiter(name, Descriptors(is_local=False).wait_of(who.pid, call, blockage))


def _has_arguments(line: bytes | None, arguments: Sequence[int | None]) -> bool:
    now = [int(word, 0) for word in (line or b"").split()[1:-2]]
    return bool(now) and all(was in (None, word) for was, word in zip(arguments, now, strict=False))


def _kernel_stack(who: Holder) -> tuple[str, ...]:
    """A thread's kernel stack. Without CAP_SYS_ADMIN, only the innermost function is shown."""
    with ignored(OSError), contextlib.closing(LiveThread(who.pid, who.tid)) as thread:
        return tuple(thread.kernel_stack())
    with ignored(OSError):
        name = proc.read_file(f"/proc/{who.pid}/task/{who.tid}/wchan").decode(errors="replace")
        return (name,) if name != "0" else ()
    return ()


def _from_outside(pid: int, descriptors: Descriptors) -> Iterator[tuple[Holder, Waiter]]:
    """The threads of a process that is not in the dump, by their system calls alone."""
    for tid in proc.threads(pid):
        who, waiter = Holder(pid, tid), Waiter("", None)
        with ignored(OSError, ValueError), contextlib.closing(LiveThread(pid, tid)) as thread:
            waiter = Waiter(thread.stat().name, None)
            if line := thread.sleep_line():
                number, *arguments, _, _ = (int(word, 0) for word in line.split())
                call = host_architecture().syscall_name(number)
                blockage = calls.blockage_of(call, arguments, None, live_memory(tid))
                call = blockage.resumed or call
                waiter = _on_descriptor(who, waiter.name, call, blockage, descriptors)
                # A shell handles SIGCHLD in order to wait for its child, and not to give up.
                if tid == pid and waiter.wait and waiter.wait.kind != "child":
                    waiter = with_signal_doubts(waiter, pid)
        yield who, waiter
