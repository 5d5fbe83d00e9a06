"""What recordings and dumps share: the options, and the steps from an engine to whole stacks."""
