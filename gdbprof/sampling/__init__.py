"""Run a probe and an unwinder, and turn their snapshots into samples."""
