"""Which samples and frames count, and tables, statistics and comparisons of them."""
