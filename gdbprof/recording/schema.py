"""The tables of a recording. docs/recording-format.md describes each column.

A stack is a node in a tree: it names its last item and the stack before it, and 0 is the empty
stack. Rows are only ever added, and only after the rows that they refer to. The one exception is
`early_samples`, whose rows stand in for the next rows of `samples` until those are there.
"""

APPLICATION_ID = 0x47505246  # "GPRF"
FORMAT_VERSION = 3
SUFFIX = ".gdbprof"

TABLES = """
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE processes (id INTEGER PRIMARY KEY, pid, command, parent, python, layout);
CREATE TABLE threads (id INTEGER PRIMARY KEY, process, tid, name);
CREATE TABLE causes (id INTEGER PRIMARY KEY, kind, name, action, address, holder);
CREATE TABLE statuses (
    id INTEGER PRIMARY KEY, state, syscall, gil, collecting, waits_for_cpu, traits, labels, cause,
    locks
);
CREATE TABLE texts (id INTEGER PRIMARY KEY, text);
CREATE TABLE frames (
    id INTEGER PRIMARY KEY, kind, name, file, line, first_line, library, full_name, inlined,
    plumbing
);
CREATE TABLE stacks (id INTEGER PRIMARY KEY, parent, frame);
CREATE TABLE sites (
    id INTEGER PRIMARY KEY, library, offset, stack, role, build_id, pieces, evidence
);
CREATE TABLE native_stacks (id INTEGER PRIMARY KEY, parent, site, sp, size, holds);
CREATE TABLE python_stacks (id INTEGER PRIMARY KEY, parent, anchor, stack, idle);
CREATE TABLE verdicts (id INTEGER PRIMARY KEY, quality, reason, cut, in_greenlet, proof, damage);
CREATE TABLE merges (
    id INTEGER PRIMARY KEY, stack, verdict, native_stack, python_stack, parents, below
);
CREATE TABLE sources (id INTEGER PRIMARY KEY, file, path, digest, text);
CREATE TABLE crashes (id INTEGER PRIMARY KEY, thread, status, merge, crash);
CREATE TABLE memory (time, pid, anonymous, file, shared, swapped, peak, inherited);
CREATE TABLE touches (
    time, thread, status, merge, timing, anonymous, mapped, faulted, address, page
);
CREATE TABLE releases (time, pid, address, since);
CREATE TABLE samples (time, tick, thread, status, merge, pause, weight);
CREATE TABLE early_samples (time, tick, thread, status, merge, pause, weight);
"""
