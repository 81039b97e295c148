"""The topology manager: picks one set of zones from what the CPU, memory and device managers offer."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice

from msgspec import Struct

from numafit.admission.masks import Need, intersections, masks_covering, masks_of_width, total_distance
from numafit.admission.verdict import Stop, Undecided
from numafit.policy import Option, TopologyPolicy
from numafit.zones import Machine, PerZone

# Merging hints that are not preferred looks at every mask. The kubelet, which pairs them, needs minutes beyond this.
MAX_ZONES_TO_CROSS = 10
FEW_MASKS = 32


class Leniency(Struct, frozen=True):
    """The masks that `align-by-socket` prefers beside the narrowest."""

    prefers: Callable[[int], bool]
    regions: tuple[int, ...]  # each of those masks lies within one of these


class Offer(Struct, frozen=True):
    """One resource's hints, as a test instead of a list.

    A resource with no opinion makes no offer. One that fits nowhere makes an offer that accepts no mask.
    """

    resource: str
    need: int
    width: int  # the fewest zones that could hold the request on an idle machine; such masks are preferred
    accepts: Callable[[int], bool]
    needs: Callable[[int], list[Need]]  # what any accepted mask of a given width covers, to narrow a search
    room: Callable[[int], int]  # what is free in a mask, for explanations
    tied_to: int = 0  # the zones of what an init container left to be reused
    leniency: Leniency | None = None

    def prefers(self, mask: int) -> bool:
        preferred = mask.bit_count() == self.width or (self.leniency is not None and self.leniency.prefers(mask))
        return preferred and self.accepts(mask)


class Hint(Struct, frozen=True, gc=False):
    zones: int  # 0 leaves the choice to each manager
    preferred: bool


NO_HINT = Hint(0, preferred=False)


def merge(machine: Machine, offers: Sequence[Offer]) -> Hint | None:
    """The hint to allocate under, or None if the policy refuses."""
    policy = machine.policy.topology
    zones = _best_preferred(machine, offers) if offers else machine.all_zones
    if not zones:
        return Hint(_best_effort(machine, offers), preferred=False) if policy is TopologyPolicy.BEST_EFFORT else None
    if policy is TopologyPolicy.SINGLE_NUMA_NODE and zones == machine.all_zones:
        zones = 0
    return Hint(zones, preferred=True)


def _best_preferred(machine: Machine, offers: Sequence[Offer]) -> int:
    """A merge is preferred only if every resource prefers the very same mask."""

    def suits(mask: int) -> bool:
        return all(offer.prefers(mask) for offer in offers)

    widest = 1 if machine.policy.topology is TopologyPolicy.SINGLE_NUMA_NODE else len(machine.zone_ids)
    for width in range(max(offer.width for offer in offers), widest + 1):
        regions: Sequence[int] = (machine.all_zones,)
        for offer in offers:
            if offer.width != width:
                if offer.leniency is None:
                    return 0
                regions = offer.leniency.regions
        if mask := _best(machine, width, _candidates(machine, offers, width, regions), suits):
            return mask
    return 0


def _best_effort(machine: Machine, offers: Sequence[Offer]) -> int:
    """The best intersection of one mask from each resource, though it may hold none of them."""
    zone_count = len(machine.zone_ids)
    narrowest = [(offer, mask) for offer in offers if (mask := _narrowest_accepted(machine, offer))]
    if len(narrowest) < 2:
        return narrowest[0][1] if narrowest else machine.all_zones
    if zone_count > MAX_ZONES_TO_CROSS:
        raise Stop(Undecided(f"best-effort without a preferred fit is not predicted on {zone_count} zones"))
    every_mask = range(1, machine.all_zones + 1)
    merged = intersections(zone_count, (filter(offer.accepts, every_mask) for offer, _ in narrowest))
    target = max(mask.bit_count() for _, mask in narrowest)
    for width in (*range(target, 0, -1), *range(target + 1, zone_count + 1)):
        if mask := _best(machine, width, masks_of_width(zone_count, width), merged.__contains__):
            return mask
    return machine.all_zones


def _narrowest_accepted(machine: Machine, offer: Offer) -> int:
    for width in range(offer.width, len(machine.zone_ids) + 1):
        if mask := _best(machine, width, _candidates(machine, [offer], width, [machine.all_zones]), offer.accepts):
            return mask
    return 0


def _candidates(machine: Machine, offers: Sequence[Offer], width: int, regions: Sequence[int]) -> Iterator[int]:
    """Ascending, and with every mask that all the offers accept among them."""
    zone_count = len(machine.zone_ids)
    if width == 1 or zone_count <= 4:  # so few that it is quicker to try them all
        return masks_of_width(zone_count, width)
    needs = [need for offer in offers for need in offer.needs(width)]
    return heapq.merge(*(masks_covering(region, width, needs) for region in regions if region.bit_count() >= width))


def _best(machine: Machine, width: int, candidates: Iterable[int], suits: Callable[[int], bool]) -> int:
    """Among masks of one width the lowest value wins, or first the shortest distance. 0 if none suits."""
    policy, suitable = machine.policy, filter(suits, candidates)
    by_distance = Option.PREFER_CLOSEST in policy.enabled and policy.topology is not TopologyPolicy.SINGLE_NUMA_NODE
    if not (by_distance and machine.distances):
        return next(suitable, 0)
    if len(few := list(islice(suitable, FEW_MASKS))) < FEW_MASKS:
        return min(few, key=partial(total_distance, machine.distances), default=0)
    return next(filter(suits, _closest_first(machine.distances, width)))  # with so many, one comes soon


@lru_cache(64)
def _closest_first(distances: tuple[PerZone, ...], width: int) -> tuple[int, ...]:
    return tuple(sorted(masks_of_width(len(distances), width), key=partial(total_distance, distances)))
