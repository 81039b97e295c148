"""The topology manager: picks one set of zones from what the CPU, memory and device managers offer."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import compress, count, islice

from msgspec import Struct

from numafit.admission.budget import Budget
from numafit.admission.closest import closest_mask
from numafit.admission.masks import Need, intersections, masks_covering, masks_of_width, total_distance
from numafit.admission.verdict import Stop, Undecided
from numafit.policy import Option, TopologyPolicy
from numafit.zones import Machine

# Merging hints that are not preferred looks at every mask. The kubelet, which pairs them, needs minutes beyond this.
MAX_ZONES_TO_CROSS = 10
FEW_MASKS = 8


class Leniency(Struct, frozen=True):
    """The masks that `align-by-socket` prefers beside the narrowest."""

    prefers: Callable[[int], bool]
    regions: Callable[[], Iterable[int]]  # each of those masks lies within one of these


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
    steps: int = 1  # what it costs to test a mask of up to four zones
    grows_in: int = 0  # among these zones, it accepts any mask that contains one that it accepts

    def prefers(self, mask: int) -> bool:
        preferred = mask.bit_count() == self.width or (self.leniency is not None and self.leniency.prefers(mask))
        return preferred and self.accepts(mask)


class Hint(Struct, frozen=True, gc=False):
    zones: int  # 0 leaves the choice to each manager
    preferred: bool


NO_HINT = Hint(0, preferred=False)


def merge(machine: Machine, offers: Sequence[Offer], budget: Budget | None = None) -> Hint | None:
    """The hint to allocate under, or None if the policy refuses."""
    policy, budget = machine.policy.topology, budget or Budget()
    zones = _best_preferred(machine, offers, budget) if offers else machine.all_zones
    if not zones:
        if policy is not TopologyPolicy.BEST_EFFORT:
            return None
        return Hint(_best_effort(machine, offers, budget), preferred=False)
    if policy is TopologyPolicy.SINGLE_NUMA_NODE and zones == machine.all_zones:
        zones = 0
    return Hint(zones, preferred=True)


def _best_preferred(machine: Machine, offers: Sequence[Offer], budget: Budget) -> int:
    """A merge is preferred only if every resource prefers the very same mask."""

    def suits(mask: int) -> bool:
        budget.spend(steps * (1 + mask.bit_count() // 6))
        return all(offer.prefers(mask) for offer in offers)

    steps = sum([offer.steps for offer in offers])
    widest = 1 if machine.policy.topology is TopologyPolicy.SINGLE_NUMA_NODE else len(machine.zone_ids)
    for width in range(max(offer.width for offer in offers), widest + 1):
        regions: Iterable[int] = (machine.all_zones,)
        for offer in offers:
            if offer.width != width:
                if offer.leniency is None:
                    return 0
                regions = offer.leniency.regions()
        if mask := _best(machine, width, offers, regions, suits, budget):
            return mask
    return 0


def _best_effort(machine: Machine, offers: Sequence[Offer], budget: Budget) -> int:
    """The best intersection of one mask from each resource, though it may hold none of them."""
    zone_count = len(machine.zone_ids)
    narrowest = [(offer, mask) for offer in offers if (mask := _narrowest_accepted(machine, offer, budget))]
    if len(narrowest) < 2:
        return narrowest[0][1] if narrowest else machine.all_zones
    if zone_count > MAX_ZONES_TO_CROSS:
        raise Stop(Undecided(f"best-effort without a preferred fit is not predicted on {zone_count} zones"))
    budget.spend((1 + len(narrowest)) * zone_count * machine.all_zones // 24)
    accepted: dict[Callable[[int], bool], list[int]] = {}  # memory and hugepages share their test
    for offer, _ in narrowest:
        if offer.accepts not in accepted:
            accepted[offer.accepts] = _all_accepted(machine, offer, budget)
    merged = intersections(zone_count, (accepted[offer.accepts] for offer, _ in narrowest))
    target = max(mask.bit_count() for _, mask in narrowest)
    for width in (*range(target, 0, -1), *range(target + 1, zone_count + 1)):
        if masks := [mask for mask in merged if mask.bit_count() == width]:
            return _closest(machine, masks, budget) if _by_distance(machine) else min(masks)
    return machine.all_zones


def _all_accepted(machine: Machine, offer: Offer, budget: Budget) -> list[int]:
    budget.spend(machine.all_zones // 4)
    accepted, outside = [False], ~offer.grows_in
    for zone in range(len(machine.zone_ids)):
        for rest in range(1 << zone):
            mask = 1 << zone | rest
            if not mask & outside and (accepted[rest] or accepted[mask & mask - 1]):
                accepted.append(True)
            else:
                budget.spend(offer.steps)
                accepted.append(offer.accepts(mask))
    return list(compress(count(), accepted))


def _narrowest_accepted(machine: Machine, offer: Offer, budget: Budget) -> int:
    def suits(mask: int) -> bool:
        budget.spend(offer.steps * (1 + mask.bit_count() // 6))
        return offer.accepts(mask)

    for width in range(offer.width, len(machine.zone_ids) + 1):
        if mask := _best(machine, width, [offer], [machine.all_zones], suits, budget):
            return mask
    return 0


def _best(
    machine: Machine,
    width: int,
    offers: Sequence[Offer],
    regions: Iterable[int],
    suits: Callable[[int], bool],
    budget: Budget,
) -> int:
    """Among masks of one width the lowest value wins, or first the shortest distance. 0 if none suits."""
    zone_count = len(machine.zone_ids)
    if few_masks := width == 1 or zone_count <= 4:  # so few that it is quicker to try them all
        needs: list[Need] = []
        suitable = filter(suits, masks_of_width(zone_count, width))
    else:
        budget.spend(sum(offer.steps for offer in offers) * zone_count // 2)
        needs = [need for offer in offers for need in offer.needs(width)]
        suitable = filter(suits, _candidates(width, needs, regions, budget))
    if not _by_distance(machine):
        return next(suitable, 0)
    found = list(suitable if few_masks else islice(suitable, FEW_MASKS))
    known = _closest(machine, found, budget)
    if few_masks or len(found) < FEW_MASKS:
        return known
    return closest_mask(machine.distances, needs, suits, known, budget)


def _candidates(width: int, needs: Sequence[Need], regions: Iterable[int], budget: Budget) -> Iterator[int]:
    """Ascending, and with every mask that covers the needs within one of the regions among them."""
    searches = []
    for region in regions:
        budget.spend(2)
        if region.bit_count() >= width:
            searches.append(masks_covering(region, width, needs, budget))
    return heapq.merge(*searches)


def _by_distance(machine: Machine) -> bool:
    policy = machine.policy
    is_set = Option.PREFER_CLOSEST in policy.enabled and policy.topology is not TopologyPolicy.SINGLE_NUMA_NODE
    return is_set and bool(machine.distances)


def _closest(machine: Machine, masks: Sequence[int], budget: Budget) -> int:
    budget.spend(sum(2 + mask.bit_count() ** 2 // 12 for mask in masks))
    return min(sorted(masks), key=partial(total_distance, machine.distances), default=0)
