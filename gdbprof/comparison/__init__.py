"""Compare two profiles, from gdbprof or another profiler."""
