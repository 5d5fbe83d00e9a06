"""Which samples and frames count, and tables and statistics of them."""
