"""Record: run an engine for some time, and write its samples to a recording."""
