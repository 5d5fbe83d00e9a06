"""The gdb engine: a gdb that has the target, here or through a gdbserver, reads it for us."""
