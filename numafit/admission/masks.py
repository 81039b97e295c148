"""Searches among sets of zones without listing them all: 16 zones have 65,535."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from numafit.bits import ids_of

Need = tuple[Sequence[int], int]  # the most that each zone can give, and what a mask's zones must give together


def masks_of_width(zone_count: int, width: int) -> Iterator[int]:
    """In ascending order of value, which is how the kubelet breaks ties."""
    mask = (1 << width) - 1
    while mask < 1 << zone_count:
        yield mask
        lowest = mask & -mask
        carried = mask + lowest
        mask = carried | ((mask ^ carried) >> 2) // lowest


def masks_covering(region: int, width: int, needs: Sequence[Need]) -> Iterator[int]:
    """The masks of this width within `region` that cover every need, in ascending order of value."""
    zones = list(ids_of(region))
    columns = [[amounts[zone] for zone in zones] for amounts, _ in needs]
    # For each need, position and count: the most that so many of the zones before that position can give.
    best = [[[0, *accumulate(sorted(c[:end], reverse=True))] for end in range(len(zones))] for c in columns]

    def complete(mask: int, end: int, count: int, missing: list[int]) -> Iterator[int]:
        for top in range(count - 1, end):
            rest = [amount - column[top] for amount, column in zip(missing, columns, strict=True)]
            if all(table[top][count - 1] >= amount for table, amount in zip(best, rest, strict=True)):
                if count == 1:
                    yield mask | 1 << zones[top]
                else:
                    yield from complete(mask | 1 << zones[top], top, count - 1, rest)

    return complete(0, len(zones), width, [need for _, need in needs])


def members(mask: int, zone_count: int) -> Need:
    """The need that only masks which contain `mask` cover."""
    return [mask >> zone & 1 for zone in range(zone_count)], mask.bit_count()


def narrowest(installed: Iterable[int], need: int, otherwise: int) -> int:
    """How many of the largest zones it takes to cover a need."""
    for width, amount in enumerate(sorted(installed, reverse=True), 1):
        need -= amount
        if need <= 0:
            return width
    return otherwise


def intersections(zone_count: int, families: Iterable[Iterable[int]]) -> set[int]:
    """Every mask that is the intersection of one mask from each family.

    The choices whose intersection contains a mask are counted family by family and multiplied. Taking away those
    that contain more leaves the exact ones, in thousands of steps where trying every choice takes millions.
    """
    size = 1 << zone_count
    steps = [(mask, mask | 1 << zone) for zone in range(zone_count) for mask in range(size) if not mask >> zone & 1]
    choices = [1] * size
    for family in families:
        containing = [0] * size
        for mask in family:
            containing[mask] = 1
        for mask, wider in steps:
            containing[mask] += containing[wider]
        choices = [a * b for a, b in zip(choices, containing, strict=True)]
    for mask, wider in steps:
        choices[mask] -= choices[wider]
    return {mask for mask, count in enumerate(choices) if count}


def total_distance(distances: Sequence[Sequence[int]], mask: int) -> int:
    zones = list(ids_of(mask))
    return sum([distances[a][b] for a in zones for b in zones])
