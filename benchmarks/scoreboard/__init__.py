"""Run gdbprof and its peers on the same programs, and print the tables for docs/evidence.md."""
