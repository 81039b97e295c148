"""The error that ends a program with a message instead of a traceback."""


class SetupError(Exception):
    """Something that the user gave or must provide is wrong. The message says what, and how to put it right."""
