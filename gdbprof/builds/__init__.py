"""Recognise a build of CPython, and find the layout of its structures."""
