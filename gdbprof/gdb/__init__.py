"""Start gdb, speak MI to it, and ask it for unwind rules and names."""
