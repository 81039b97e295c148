"""Kubernetes quantities, such as 500m or 16Gi, as exact integers."""

import re
from functools import lru_cache

Quantity = str | int | float

_BINARY = {suffix: 1024**power for power, suffix in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"), 1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
# The lengths are bounded so that a value such as 1e999999999 is refused instead of computed.
_QUANTITY = re.compile(
    r"(?P<number>[+-]?(?:[0-9]{1,32}(?:\.[0-9]{0,32})?|\.[0-9]{1,32}))"
    r"(?:(?P<binary>[KMGTPE]i)|[eE](?P<exponent>[+-]?[0-9]{1,2})|(?P<decimal>[numkMGTPE]?))"
)


@lru_cache(4096)
def parse_milli(quantity: Quantity) -> int:
    """Thousandths, rounded up as Kubernetes does."""
    match = _QUANTITY.fullmatch(str(quantity))
    if not match:
        raise ValueError(f"{str(quantity)[:40]!r} is not a quantity, such as 2, 500m or 16Gi")
    number, binary, exponent, decimal = match.groups()
    whole, _, fraction = number.partition(".")
    digits: int = int(whole + fraction) * _BINARY.get(binary, 1)
    power = 3 - len(fraction) + (int(exponent) if exponent else _DECIMAL[decimal or ""])
    scale: int = 10 ** abs(power)
    return digits * scale if power >= 0 else -(-digits // scale)


def parse_whole(quantity: Quantity) -> int:
    """Whole units, rounded up."""
    if isinstance(quantity, str) and len(quantity) < 20 and quantity.isascii() and quantity.isdigit():
        return int(quantity)
    return -(-parse_milli(quantity) // 1000)


def format_binary(amount: int) -> str:
    """The shortest exact form with a binary suffix."""
    for suffix, unit in reversed(_BINARY.items()):
        if amount and amount % unit == 0:
            return f"{amount // unit}{suffix}"
    return str(amount)


def format_rounded(size: int) -> str:
    """A size in bytes for people to read: at most one decimal, rounded down."""
    for suffix, unit in reversed(_BINARY.items()):
        if size >= unit:
            return f"{size * 10 // unit / 10:g}{suffix}"
    return str(size)
