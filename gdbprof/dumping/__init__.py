"""Take every thread's stack at one moment, from a live process, a core file or a gdb."""
