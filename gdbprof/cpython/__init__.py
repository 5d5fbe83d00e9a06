"""Read CPython's structures, given only a memory to read from and a layout."""
