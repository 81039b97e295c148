"""Keeps text that came from users or other programs from acting on a log or a terminal."""


def printable(text: str) -> str:
    """With line breaks, escape sequences and other control characters spelled out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
