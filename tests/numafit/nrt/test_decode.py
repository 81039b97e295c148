"""NRTs as RTE and NFD write them, one of numafit's as docs/nrt.md shows it, and malformed ones."""

import re
from pathlib import Path

import msgspec
import pytest
import yaml

from numafit.nrt import MalformedReport, Nrt, decode, encode
from numafit.nrt.fingerprint import Fingerprint, Method
from numafit.nrt.wire import Name
from numafit.policy import Policy, Scope, TopologyPolicy
from numafit.zones import Amount, Holding, Share

GIB = 1 << 30
GPU = "example.com/gpu"
DIGEST = "pfp0v001ef46db3751d8e999"
PAGE = (Path(__file__).parents[3] / "docs/nrt.md").read_text()
EXAMPLE = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])


def zone(id_, kind="Node", **resources):
    keys = ("capacity", "allocatable", "available")
    listed = [{"name": name, **dict(zip(keys, amounts, strict=True))} for name, amounts in resources.items()]
    return {"name": f"node-{id_}", "type": kind, "resources": listed}


def read(*zones, attributes=None, **fields):
    listed = [{"name": name, "value": value} for name, value in (attributes or {}).items()]
    return decode(msgspec.convert({"zones": zones, "attributes": listed, **fields}, Nrt))


def read_example(**changed):
    attributes = {attribute["name"]: attribute["value"] for attribute in EXAMPLE["attributes"]}
    changed = {f"numafit/{name.replace('_', '-')}": value for name, value in changed.items()}
    return read(*EXAMPLE["zones"], attributes=attributes | changed)


def test_the_documented_example_means_what_the_page_says_and_is_what_encode_writes():
    report = read_example()
    (held,) = report.pods.values()
    assert held == Holding(0b100010, (Share("memory", 0b01, 2 * GIB),), (Share(GPU, 0b01, 1),))
    assert report.state.machine.cpus.cores == (0x11, 0x22, 0x44, 0x88)
    assert msgspec.json.decode(msgspec.json.encode(encode("n1", report))) == EXAMPLE


def test_every_attribute_is_documented():
    assert [name for name in Name if f"`{name}" not in PAGE] == []


def test_rte_gives_counts_a_policy_and_a_fingerprint():
    attributes = {
        "topologyManagerPolicy": "single-numa-node",
        "topologyManagerScope": "pod",
        "nodeTopologyPodsFingerprint": DIGEST,
        "nodeTopologyPodsFingerprintMethod": "with-exclusive-resources",
    }
    zones = zone(0, cpu=("8", "7", "3"), memory=("8G", "7G", "5G")), zone(1, cpu=("8",) * 3, **{GPU: ("1k", "1k", "2")})
    report = read(*zones, attributes=attributes)
    assert report.state.machine.policy == Policy(TopologyPolicy.SINGLE_NUMA_NODE, Scope.POD, True, True)
    assert report.state.amounts(0) == {"cpu": Amount(8, 7, 3), "memory": Amount(8 * 10**9, 7 * 10**9, 5 * 10**9)}
    assert report.state.amounts(1) == {"cpu": Amount(8, 8, 8), GPU: Amount(1000, 1000, 2)}
    assert report.state.groups == (0b01, 0)
    assert (report.names_pods, report.fingerprint) == (False, Fingerprint(DIGEST, Method.EXCLUSIVE))


def test_nfd_gives_zones_in_any_order_empty_attributes_and_less_than_nothing():
    zones = zone(8, cpu=(4, 4, -1)), zone(0, cpu=(4, 3, 3)), zone(0, kind="Socket")
    attributes = {"topologyManagerPolicy": "", "topologyManagerScope": "", "nodeTopologyPodsFingerprint": DIGEST}
    report = read(*zones, attributes=attributes, topologyPolicies=["RestrictedPodLevel"])
    assert report.state.machine.zone_ids == (0, 8)
    assert report.state.machine.policy == Policy(TopologyPolicy.RESTRICTED, Scope.POD, static_cpus=True)
    assert report.state.amounts(1) == {"cpu": Amount(4, 4, 0)}
    assert report.fingerprint == Fingerprint(DIGEST, Method.ALL)


def test_an_older_rte_has_its_fingerprint_in_an_annotation():
    report = read(zone(0, cpu=(4, 0, 0)), metadata={"annotations": {"topology.node.k8s.io/fingerprint": DIGEST}})
    assert (report.fingerprint, report.state.machine.policy) == (Fingerprint(DIGEST, Method.ALL), Policy())


def test_policy_options_follow_the_naming_convention():
    report = read(zone(0), attributes={"topologyManagerOptionPreferClosestNumaNodes": "true"})
    assert report.state.machine.policy.topology_options == (("prefer-closest-numa-nodes", "true"),)


@pytest.mark.parametrize(
    ("zones", "message"),
    [
        ([], "it has 0 zones"),
        ([zone(0), zone(0)], "not a unique"),
        ([zone("a")], "not a unique"),
        ([zone(n) for n in range(1025)], "it has 1025 zones"),
        ([zone(0, cpu=("many", 1, 1))], "not a quantity"),
        ([zone(0, cpu=("1M", 1, 1))], "more than 16383 CPUs"),
        ([zone(0, memory=("9e99", 1, 1))], "beyond any machine"),
    ],
)
def test_malformed_zones_are_refused(zones, message):
    with pytest.raises(MalformedReport, match=message):
        read(*zones)


def test_an_unknown_policy_is_not_taken_for_none():
    with pytest.raises(MalformedReport, match="topologyManagerPolicy is 'strictest'"):
        read(zone(0), attributes={"topologyManagerPolicy": "strictest"})


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"cpus": "0-7"}, "has 1 zones"),
        ({"cpus": "0-5;2-7"}, "do not agree"),
        ({"cores": "0-2+4"}, "do not agree"),
        ({"cores": "0-3+4;0"}, "do not agree"),
        ({"cores": "0-16383+1-16383"}, "more than 16384 threads"),
        ({"sockets": "0-7;0"}, "do not agree"),
        ({"caches": "0-8"}, "do not agree"),
        ({"free_cpus": "0-99999"}, "not a list of ids"),
        ({"memory_groups": "0-1"}, "one entry for each zone"),
        ({"pods": "uid - 7=1"}, "there is no zone 7"),
        ({"pods": "uid - 0=1,2,3"}, "more amounts than"),
        ({"pods": "uid - 0=,-1"}, "negative"),
        ({"pods": "uid - 0=,9e99"}, "beyond any machine"),
        ({"pods": "uid - 0-1=1"}, "in zones that have none"),
        ({"unlisted": f"{GPU}@0-1=9/9/9"}, "than its zones"),
        ({"unlisted": f"{GPU}@=1/1/2"}, "capacity/allocatable/available"),
        ({"unlisted": f"{GPU}@=1/1"}, "capacity/allocatable/available"),
        ({"caches": "0-16383;" * 9000}, "more than 8192 entries"),
        ({"pods": "uid -;" * 9000}, "more than 8192 entries"),
        ({"pods": "uid -" + " 0=," * 300_000}, "beyond any machine"),
    ],
)
def test_malformed_attributes_are_refused(changed, message):
    with pytest.raises(MalformedReport, match=message):
        read_example(**changed)


def test_the_empty_nrt_with_which_koordinators_agent_starts_is_known_by_its_label():
    with pytest.raises(MalformedReport, match="Koordinator"):
        read(metadata={"labels": {"app.kubernetes.io/managed-by": "Koordinator"}})
