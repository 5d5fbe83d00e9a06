"""Answer to py-spy's command lines in py-spy's formats, for the tools that run it from PATH."""

IMITATED = "0.4.4"  # the release of py-spy whose output the tests compare with
