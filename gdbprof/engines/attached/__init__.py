"""The gdb engine: an attached gdb, local or through a gdbserver, reads the target for us."""
