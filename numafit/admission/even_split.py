"""How `distribute-cpus-across-numa` shares a container's CPUs out over zones."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from numafit.admission.budget import Budget

Quotas = list[tuple[int, int]]  # an index into the zones, and a number of CPUs


def even_split(room: Sequence[int], need: int, step: int, fewest: int, budget: Budget | None = None) -> Quotas:
    """Equal parts from the fewest zones, then the remainder in steps, so that the zones are left most evenly filled.

    The kubelet tries every set of zones, but the emptiest always win, and among equals the earliest.
    Without any such split the result is empty.
    """
    budget = budget or Budget()
    emptiest = sorted(range(len(room)), key=lambda zone: -room[zone])
    for width in range(fewest, min(need // step, len(room)) + 1):
        budget.spend(2 + width // 3)
        part = need // width // step * step
        left = {zone: room[zone] - part for zone in sorted(emptiest[:width])}
        remainder = (need - part * width) // step
        if min(left.values()) >= 0 and sum(count // step for count in left.values()) >= remainder:
            deal = _best_deal(left, remainder, step, budget)
            return [(zone, part) for zone in left] + [(zone, step) for zone in deal]
    return []


def _best_deal(left: dict[int, int], remainder: int, step: int, budget: Budget) -> list[int]:
    """The sum of what is left is fixed, so the least sum of squares is the least deviation."""
    budget.spend(remainder * len(left) // 16)
    ideal = dict(left)
    for _ in range(remainder):
        ideal[max(ideal, key=ideal.__getitem__)] -= step
    floor = sum(count * count for count in ideal.values())

    best: list[int] = []
    least = None
    for deal in _deals(left, remainder, step, budget):
        budget.spend(2 + (len(left) + len(deal)) // 5)
        after = dict(left)
        for zone in deal:
            after[zone] -= step
        squares = sum([count * count for count in after.values()])
        if least is None or squares < least:
            best, least = deal, squares
            if least == floor:
                break
    return best


def _deals(left: dict[int, int], remainder: int, step: int, budget: Budget) -> Iterator[list[int]]:
    """The remainder dealt round each subset of the zones, the largest subsets first."""
    roomy = [zone for zone, count in left.items() if count >= step]
    for size in range(len(roomy), 0, -1):
        if size >= remainder > 0:
            # Only the first few of a subset get anything. These are the ones that no larger subset began with.
            *before, last = roomy[: len(roomy) - size + remainder]
            yield from ([*others, last] for others in combinations(before, remainder - 1))
            continue
        for receivers in combinations(roomy, size):
            budget.spend(1 + remainder * size // 16)
            deal = [zone for turn in range(1, remainder + 1) for zone in receivers if left[zone] >= turn * step]
            if len(deal) >= remainder:
                yield deal[:remainder]
