"""Count the live objects of a process or a core, and find what holds them."""
