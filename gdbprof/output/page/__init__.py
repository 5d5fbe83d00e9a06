"""The HTML page: its writer, markup, style and scripts."""
