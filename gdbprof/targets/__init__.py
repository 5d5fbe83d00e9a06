"""The kinds of target, and how a thread of any of them is copied into a snapshot."""
