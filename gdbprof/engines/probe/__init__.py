"""The engine that samples a local process from a small process of its own, the probe."""
