"""What is known of each address in native code: its names, its role, and how to unwind it."""
