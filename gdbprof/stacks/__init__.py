"""Pure work on stacks: unwinding by rule, merging, naming, hiding plumbing."""
