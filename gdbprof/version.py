"""The release, kept where reading it costs no time at start-up."""

VERSION = "0.1.0"
