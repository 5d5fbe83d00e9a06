"""Read each profiler's files into one shape."""
