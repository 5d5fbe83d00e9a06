"""Capture a thread's raw bytes by a plan, in C or in Python."""
