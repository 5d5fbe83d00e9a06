"""Generated tables of CPython's offsets, and the tool that generates them."""
