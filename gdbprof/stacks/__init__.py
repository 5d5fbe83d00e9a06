"""Pure work on stacks: unwinding by rule, merging, hiding plumbing."""
