"""Code that runs inside gdb, on gdb's own Python: the standard library only."""
