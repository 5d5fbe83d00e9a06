"""What a program runs on: named threads, asyncio tasks and greenlets."""
