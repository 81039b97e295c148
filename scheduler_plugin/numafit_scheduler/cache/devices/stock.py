"""How many DRA devices of each driver a node has, and in which zones."""

from collections import Counter
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from numafit.demand import Amounts, Demand
from numafit_scheduler.cache.cluster import ClusterState
from numafit_scheduler.cache.devices.claims import Claims
from numafit_scheduler.cache.devices.inventory import Inventory, zone_of
from numafit_scheduler.cache.node import NodeInfo


class Stock(Struct, frozen=True, gc=False):
    """By driver. One whose devices have no known zone is only in `in_node`."""

    in_node: dict[str, int] = {}
    by_zone: dict[str, tuple[int, ...]] = {}  # in the order of the zones in the node's report


_NONE = Stock()


def stock_of(cluster: ClusterState, node: NodeInfo) -> tuple[Stock, Stock]:
    """The node's own devices that are usable, and those of them that are free."""
    if not (slices := cluster.index(Inventory).local.get(node.name)):
        return _NONE, _NONE
    devices = (d for offered in slices if not offered.pool_problem for d in offered.devices if not d.problem)
    usable, free, is_free = (
        Counter[tuple[str, int | None]](),
        Counter[tuple[str, int | None]](),
        cluster.index(Claims).is_free,
    )
    for device in devices:
        usable[place := (device.id[0], zone_of(device, node))] += 1
        free[place] += is_free(device.id, node)
    zone_ids = node.ledger.report.state.machine.zone_ids if node.ledger.report else ()

    def stock(counts: Counter[tuple[str, int | None]]) -> Stock:
        in_node = {driver: sum(n for (each, _), n in counts.items() if each == driver) for driver, _ in usable}
        zoned = (driver for driver, zone in usable if zone in zone_ids)
        return Stock(in_node, {driver: tuple(counts[driver, zone] for zone in zone_ids) for driver in zoned})

    return stock(usable), stock(free)


@lru_cache(1024)
def with_claimed(demand: Demand, claimed: Amounts) -> Demand:
    """For measuring fragmentation, where each driver's devices are a resource like any other."""
    return replace(
        demand, totals=demand.totals + claimed, pod=replace(demand.pod, devices=demand.pod.devices + claimed)
    )
