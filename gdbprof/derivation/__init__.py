"""Derive unwind rules from instructions, for code that has no unwind data."""
