"""The SQLite file that every run writes and every report reads."""
