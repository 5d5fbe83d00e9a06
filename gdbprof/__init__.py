"""A sampling profiler for CPython that shows Python and native frames in their true order."""
