"""The kinds of engine. An engine decides when a thread holds still, and yields snapshots."""
