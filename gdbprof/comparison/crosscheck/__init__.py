"""Run another profiler beside a session, and judge the result."""
