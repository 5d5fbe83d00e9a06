"""Tables, statistics, and comparison of profiles."""
