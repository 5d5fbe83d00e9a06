"""The process that stops a thread, copies it and lets it go."""
