"""Read any profiler's file into one shape, so that two of them can be compared."""
