"""Threads, asyncio tasks and greenlets, with their names, labels and locks."""
