"""Free memory by the kubelet's own table. Only that has the split of blocks over zones, which depends on all before."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from numafit.zones import MemoryPool, NodeState, PerZone, Share, give_back
from numafit_agent.checkpoints import MEMORY_STATE, Checkpoints
from numafit_agent.inventory import positions

UNKNOWN_SPLIT = f"{MEMORY_STATE} does not add up, so the split of memory over zones is unknown"
UNKNOWN_ORDER = "the kubelet has yet to release some memory, in a random order that decides how much comes free"


def with_recorded_memory(
    state: NodeState, checkpoints: Checkpoints, held: Sequence[Share], departed: Sequence[Share]
) -> tuple[NodeState, str]:
    """Returns too why the result is only a bound, if it is.

    The table may have more in use than the pods hold, for good. A release credits the lowest zones first, so a wide
    block can be credited with a one-zone block's bytes, and leave its own in another zone.
    """
    machine = state.machine
    is_needed = checkpoints.memory_is_mid_change or any(share.zones.bit_count() > 1 for share in held)
    without_table = state, UNKNOWN_SPLIT if is_needed else ""
    if set(checkpoints.memory) != set(machine.zone_ids):
        return without_table
    table = [checkpoints.memory[id_] for id_ in machine.zone_ids]
    in_use: Counter[str] = Counter()
    for share in held:
        in_use[share.resource] += share.amount

    free_memory, inexact = [], ""
    narrowest_first = sorted(departed, key=lambda share: share.zones.bit_count())
    for pool in machine.memory:
        free = [zone.memory_map[pool.resource].free if pool.resource in zone.memory_map else 0 for zone in table]
        most, least = (_after(pool, free, order) for order in (narrowest_first, reversed(narrowest_first)))
        lost = sum(pool.allocatable) - sum(most) - in_use[pool.resource]
        if lost < 0 or (lost and checkpoints.memory_is_mid_change):
            return without_table
        if most != least:
            inexact = UNKNOWN_ORDER
        free_memory.append(tuple(map(min, most, least)))
    cells = (positions(machine.zone_ids, zone.cells) for zone in table)
    groups = tuple(group if blocks else 0 for group, blocks in zip(cells, state.blocks, strict=True))
    return replace(state, free_memory=tuple(free_memory), groups=groups), inexact


def _after(pool: MemoryPool, free: Sequence[int], releases: Iterable[Share]) -> PerZone:
    after = list(free)
    for share in releases:
        if share.resource == pool.resource:
            give_back(after, pool.allocatable, share)
    return tuple(after)
