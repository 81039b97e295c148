"""Which tokens a node's ResourceSlices give, as pools come, change and go."""

import math
from collections import Counter

import msgspec

from numafit.kube.dra import ResourceSlice
from numafit_agent.report.tokens import tokens_for
from numafit_agent.scan.dra_pools import LINGER_SECONDS, DraPools

DRIVER = "gpu.example.com"


def in_zone(zone):
    return {"resource.kubernetes.io/numaNode": {"int": zone}}


def slice_of(name, *devices, driver=DRIVER, pool="n1", generation=1, count=1):
    listed = [{"name": f"{name}-{n}", "attributes": attributes} for n, attributes in enumerate(devices)]
    pool = {"name": pool, "generation": generation, "resourceSliceCount": count}
    spec = {"driver": driver, "pool": pool, "devices": listed}
    return msgspec.convert({"metadata": {"name": name}, "spec": spec}, ResourceSlice)


def pools_of(*slices, zone_attributes=()):
    pools = DraPools({DRIVER}, zone_attributes)
    for each in slices:
        pools.put(each)
    return pools


def tokens(pools, now=0):
    return tokens_for(pools.devices(now).get(DRIVER, ()), {0, 1}, {"0000:3b": 1})


def zones(pools, now=0):
    return Counter(tokens(pools, now).values())


def test_each_device_of_each_pool_has_a_token_in_its_zone():
    by_address = {"resource.kubernetes.io/pciBusID": {"string": "0000:3b:00.0"}}
    pools = pools_of(slice_of("a", in_zone(0), in_zone(0)), slice_of("b", by_address, pool="other"))
    assert tokens(pools) == {"node-0-0": 0, "node-0-1": 0, "node-1-0": 1}


def test_a_device_in_no_real_zone_has_a_token_without_one():
    assert zones(pools_of(slice_of("a", None, in_zone(-1), in_zone(64)))) == {None: 3}


def test_another_attribute_can_be_named_for_the_zone():
    pools = pools_of(slice_of("a", {"example.com/cell": {"int": 1}}), zone_attributes=("example.com/cell",))
    assert zones(pools) == {1: 1}


def test_other_drivers_and_malformed_slices_are_passed_over():
    other, malformed = slice_of("b", in_zone(1), driver="nic.example.com"), slice_of("c", in_zone(1), generation="new")
    assert list(pools_of(other).devices(0)) == []
    assert zones(pools_of(malformed, slice_of("a", in_zone(0)))) == {0: 1}


def test_a_new_generation_counts_once_it_is_complete():
    pools = pools_of(slice_of("old", in_zone(0)))
    assert zones(pools) == {0: 1}
    pools.put(slice_of("a", in_zone(1), generation=2, count=2))
    assert zones(pools) == {0: 1}
    pools.put(slice_of("b", in_zone(1), generation=2, count=2))
    assert (zones(pools), pools.next_deadline) == ({1: 2}, math.inf)


def test_a_pool_that_is_deleted_and_starts_over_keeps_its_tokens_throughout():
    pools = pools_of(slice_of("a", in_zone(0), in_zone(1), generation=7))
    before = tokens(pools)
    pools.drop("a")
    assert tokens(pools, now=10) == before
    pools.put(slice_of("renamed", in_zone(1), in_zone(0), generation=1))
    assert tokens(pools, now=1000) == before


def test_a_pool_that_stays_away_loses_its_tokens():
    pools = pools_of(slice_of("a", in_zone(0)))
    assert zones(pools) == {0: 1}
    pools.drop("a")
    assert (zones(pools, now=10), pools.next_deadline) == ({0: 1}, 10 + LINGER_SECONDS)
    assert (zones(pools, now=10 + LINGER_SECONDS), pools.next_deadline) == ({}, math.inf)


def test_a_pool_that_was_never_complete_here_counts_as_it_is():
    assert zones(pools_of(slice_of("a", in_zone(1), count=3))) == {1: 1}
