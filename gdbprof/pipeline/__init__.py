"""What recordings and dumps share: the options, and the way from an engine to whole stacks."""
