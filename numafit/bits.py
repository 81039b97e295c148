"""Sets of small ids, such as CPUs or zones, held as the bits of an integer."""

import re
from collections.abc import Iterable, Iterator

MAX_ID = 16383  # twice the most CPUs that a kernel can be built for

_RANGE = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")


def mask_of(ids: Iterable[int]) -> int:
    mask = 0
    for id_ in ids:
        mask |= 1 << id_
    return mask


def union(masks: Iterable[int]) -> int:
    result = 0
    for mask in masks:
        result |= mask
    return result


def ids_of(mask: int) -> Iterator[int]:
    """The members, ascending."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def lowest(mask: int, count: int = 1) -> int:
    """The `count` lowest members, or all if there are fewer."""
    rest = mask
    for _ in range(min(count, mask.bit_count())):
        rest &= rest - 1
    return mask ^ rest


def parse_list(text: str) -> int:
    """Read the kernel's list format, such as `0-3,8`."""
    mask = 0
    for part in text.split(",") if text else ():
        match = _RANGE.fullmatch(part)
        if not match or not (first := int(match[1])) <= (last := int(match[2] or first)) <= MAX_ID:
            raise ValueError(f"{text[:40]!r} is not a list of ids from 0 to {MAX_ID}, such as 0-3,8")
        mask |= (2 << last) - (1 << first)
    return mask


def format_list(mask: int) -> str:
    parts = []
    while mask:
        start = mask & -mask
        run = mask & ~(mask + start)  # adding the lowest bit carries through its run
        first, last = start.bit_length() - 1, run.bit_length() - 1
        parts.append(str(first) if first == last else f"{first}-{last}")
        mask ^= run
    return ",".join(parts)
