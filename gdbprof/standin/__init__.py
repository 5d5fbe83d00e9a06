"""Serve py-spy's command lines with py-spy's formats, for the tools that run it from PATH."""

IMITATED = "0.4.4"  # the release of py-spy whose output the tests compare with
