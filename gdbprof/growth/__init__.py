"""Work out from a recording how much memory each process had, and which stacks made it grow."""
