"""ELF files: sections, symbols, debug files, DWARF and unwind tables."""
