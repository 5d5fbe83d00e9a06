"""What Linux and ELF files say about a process: threads, mappings, symbols."""
