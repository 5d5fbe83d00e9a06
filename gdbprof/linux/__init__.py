"""What Linux offers for looking at a process: /proc, ptrace, permissions."""
