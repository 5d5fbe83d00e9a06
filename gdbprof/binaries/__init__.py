"""Go back to a recording's libraries after the run, to symbolize or to disassemble them."""
