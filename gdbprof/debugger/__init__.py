"""Drive the gdb that knows how to unwind and name native code."""
