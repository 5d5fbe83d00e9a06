"""What runs inside the profiled program. It imports as little as it can."""
