"""The command line, with a module for each command. No other package prints."""
