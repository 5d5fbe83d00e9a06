"""Demangle and shorten the names that compilers give to functions."""
