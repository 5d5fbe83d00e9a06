"""Read Python objects out of memory that may be changing, freed or not what it seems."""
