"""Devices in the pod's zone, and claims together with packing, gangs and preemption."""

import random
from collections import Counter

import pytest

from numafit_scheduler.framework.rule import Reason
from testbed import container, pod
from testbed.claims import DRIVER, device_class, exactly, first_available, gpus, resource_slice
from tests.scheduler.preemption.test_victims import carry_out, nominations, victims
from tests.scheduler.rig import configured, guaranteed, topology_profile
from tests.scheduler.rules.claims.site import REQUIRED, Site
from tests.scheduler.rules.manifests import plain, put

NOT_KNOWN = "whether its devices are aligned is not known"
NIC = "nic.example.com"
ROOT = "resource.kubernetes.io/pcieRoot"


def test_the_devices_lie_in_the_zone_that_the_kubelet_will_pick(site):
    site.add_gpu_node("n1", cpus=(4, 16))

    assert site.place("p", 8, 2) == "n1"
    assert (site.devices("p"), site.notes["p"]) == (["gpu-4", "gpu-5"], "its devices are aligned (zone 1)")


@pytest.mark.parametrize("strategy", ["LeastFragmentation", "LeastAllocated", "MostAllocated"])
def test_a_node_that_can_align_them_comes_first_under_any_strategy(tmp_path, strategy):
    site = Site(configured(tmp_path, topology_profile(scoringStrategy={"type": strategy})))
    for index, cpus in enumerate([4, 64] * 5):
        site.add_gpu_node(f"n{index}", (1, 2), (cpus, 16))
    site.add_gpu_node("aligning", (2, 2))

    assert site.place("p", 4, 2) == "aligning"


def test_misaligned_devices_are_accepted_and_named_as_such_unless_alignment_is_required(site):
    site.add_gpu_node("n1", (0, 4))

    assert site.place("strict", annotations=REQUIRED) is None
    assert "the zone that the kubelet will pick lacks the devices (zone 0)" in site.message("strict")
    assert site.place("lenient", 16) == "n1"
    assert site.notes["lenient"] == "its devices are not aligned (zone 1)"
    assert site.schedule() == {"strict": "n1"}  # zone 0 is full now


def test_a_profile_can_require_it_and_a_pod_can_opt_out(tmp_path):
    args = {"name": "DynamicResources", "args": {"deviceAlignment": "required"}}
    site = Site(configured(tmp_path, {"pluginConfig": [args]}))
    site.add_gpu_node("n1", (0, 4))

    assert site.place("p") is None
    assert site.place("lenient", annotations={"numafit/device-alignment": "preferred"}) == "n1"
    assert site.place("mistyped", annotations={"numafit/device-alignment": "true"}) is None
    assert site.reason("mistyped") is Reason.UNSUPPORTED


def test_a_pod_that_requires_it_waits_while_a_departure_may_change_its_zone(site):
    site.add_gpu_node("n1")
    site.run(guaranteed("leaving", 16), "n1")
    site.update("leaving", metadata={"deletionTimestamp": "now"})

    assert site.place("p", annotations=REQUIRED) is None
    assert site.reason("p") is Reason.WAITING_FOR_TOPOLOGY
    site.delete("leaving")
    assert (site.schedule(), site.devices("p")) == ({"p": "n1"}, ["gpu-0"])


def test_one_that_only_prefers_it_is_bound_there_and_not_told_that_it_is_aligned(site):
    site.add_gpu_node("n1")
    site.run(guaranteed("leaving", 16), "n1")
    site.update("leaving", metadata={"deletionTimestamp": "now"})

    assert (site.place("p"), site.notes["p"]) == ("n1", NOT_KNOWN)


def test_a_node_without_a_report_cannot_align_a_pod_that_may_be_pinned(tmp_path):
    site = Site(configured(tmp_path, topology_profile(nodesWithoutTopology={})))
    site.add_gpu_node("n1", report=False)

    assert site.place("strict", annotations=REQUIRED) is None
    site.submit("lenient")
    assert (site.schedule(), site.notes["lenient"]) == ({"lenient": "n1"}, NOT_KNOWN)


def test_devices_that_are_known_to_be_aligned_come_before_those_without_a_zone(site):
    for name, devices in {"unknown": {"a": {}, "b": {}}, "mixed": {"unplaced": {}} | gpus(2, 2)}.items():
        site.add_node(name)
        put(site, resource_slice(name, devices))
    site.run(guaranteed("resident"), "unknown")

    assert (site.place("p"), site.devices("p")) == ("mixed", ["gpu-0"])


def test_the_search_for_fewer_zones_never_costs_the_pod_the_node(site):
    def on_own_roots(name):
        return {key: each | {ROOT: {"string": key[-1]}} for key, each in gpus(2, 2, 2, 2, name=name).items()}

    site.add_node("n1", (8,) * 4)
    put(
        site,
        device_class(NIC),
        resource_slice("n1", on_own_roots("gpu")),
        resource_slice("n1", on_own_roots("nic"), NIC),
    )
    requests = [each for n in range(7) for each in (exactly(1, f"gpu{n}"), exactly(1, f"nic{n}", NIC))]
    pairs = [{"matchAttribute": ROOT, "requests": [f"gpu{n}", f"nic{n}"]} for n in range(7)]

    assert site.place("p", 4, *requests, constraints=pairs) == "n1"


def test_the_memory_of_a_proxy_in_a_lower_zone_does_not_draw_the_devices_there(site):
    site.add_gpu_node("n1", cpus=(2, 16))
    manifest = pod("p", container("app", 8, "1Gi"), container("proxy", "100m", "64Mi"), schedulerName="numafit")

    site.place("p", manifest=manifest)
    assert site.devices("p") == ["gpu-4"]


@pytest.mark.parametrize(
    "attributes",
    [
        {"resource.kubernetes.io/numaNode": {"ints": [1, 0]}},
        {"numaNode": {"int": 1}},
        {"example.com/socket": {"int": 1}},
        {"resource.kubernetes.io/pciBusID": {"string": "0000:AF:00.0"}},
        {"pciBusID": {"string": "00000000:af:00.0"}},
        {ROOT: {"string": "pci0000:ae"}},
    ],
    ids=lambda attributes: next(iter(attributes)),
)
def test_a_devices_zone_comes_from_an_attribute_or_from_the_agent(tmp_path, attributes):
    args = {"name": "DynamicResources", "args": {"zoneAttributes": ["example.com/socket"]}}
    site = Site(configured(tmp_path, {"pluginConfig": [args]}))
    site.add_node("n1", (2, 16)).pci_buses = {"0000:ae": 1, "0000:af": 1}
    site.report("n1")
    put(site, resource_slice("n1", gpus(1) | {"wanted": attributes}))

    assert (site.place("p", 8, annotations=REQUIRED), site.devices("p")) == ("n1", ["wanted"])


@pytest.mark.parametrize("attributes", [{}, {"pciBusID": {"string": "0000:af:00.0"}}])
def test_a_device_whose_zone_is_unknown_does_not_count_as_aligned(site, attributes):
    site.add_node("n1")
    put(site, resource_slice("n1", {"gpu": attributes}))

    assert site.place("strict", annotations=REQUIRED) is None
    assert (site.place("lenient"), site.notes["lenient"]) == ("n1", NOT_KNOWN)


def test_a_pod_without_exclusive_cpus_gets_the_tightest_zone_that_holds_all_its_devices(site):
    site.add_gpu_node("n1", (1, 4, 2), (8, 8, 8))

    site.place("p", None, 2, manifest=plain("p"))
    assert site.devices("p") == ["gpu-5", "gpu-6"]


def test_each_gpu_gets_the_network_card_on_its_pcie_root(site):
    def on_roots(name, *roots):
        return {f"{name}-{root}{n}": gpus(1)["gpu-0"] | {ROOT: {"string": root}} for n, root in enumerate(roots)}

    site.add_node("n1")
    put(site, device_class(NIC), resource_slice("n1", on_roots("gpu", "a", "b", "c")))
    put(site, resource_slice("n1", on_roots("nic", "d", "c", "c", "b"), NIC))

    site.place("p", 4, exactly(2), exactly(2, "nics", NIC))
    assert sorted(site.devices("p")) == ["gpu-b1", "gpu-c2", "nic-b3", "nic-c1"]


def test_the_order_of_alternatives_outranks_an_alignment_that_is_only_preferred(site):
    site.add_gpu_node("n1", (2, 0))
    put(site, device_class(NIC), resource_slice("n1", gpus(0, 2, name="nic"), NIC))
    request = first_available("any", exactly(1, "first", NIC), exactly(1, "second", DRIVER))

    site.place("lenient", 1, request)
    site.place("strict", 1, request, annotations=REQUIRED)
    assert (site.devices("lenient"), site.devices("strict")) == (["nic-0"], ["gpu-0"])


@pytest.mark.parametrize("seed", range(10))
def test_by_default_no_pod_is_misaligned_where_one_that_required_alignment_would_be_placed(site, seed):
    draw = random.Random(seed)
    for index in range(4):
        site.add_gpu_node(f"n{index}")
    outcomes = Counter()
    for index in range(60):
        if len(running := [name for name in site.pods if site.node_of(name)]) > 9:
            site.delete(name := draw.choice(running))
            site.deallocate(name)
        site.submit(name := f"p{index}", draw.randint(1, 8), draw.randint(1, 3), annotations=REQUIRED)
        site.cycle.absorb()
        could_align = site.planner.would_place(site.info(name))
        site.update(name, metadata={"annotations": {}})
        if site.schedule():
            site.start(name)
            zones = site.info(name).placement.zones
            assert {int(device[-1]) // 4 for device in site.devices(name)} == set(zones) or not could_align
            outcomes[could_align] += 1
        else:
            site.delete(name)
    assert outcomes[True] > 10


@pytest.mark.parametrize("manifest", [guaranteed, plain])
def test_claimed_devices_are_packed_and_other_pods_keep_off_them(site, manifest):
    for name in "ab":
        site.add_gpu_node(name)
    site.add_node("plain")
    site.create(guaranteed("web", 4))
    assert site.schedule() == {"web": "plain"}

    assert {site.place(f"p{index}", manifest=manifest(f"p{index}", cpu=4)) for index in range(8)} == {"a"}


@pytest.mark.parametrize(("tokens", "placed"), [(0, 4), (1, 8)])
def test_tokens_draw_the_kubelet_to_the_zone_that_has_devices_left(site, tokens, placed):
    """A device plugin's GPUs stand for the tokens, which to the scheduler are no different."""
    site.add_gpu_node("n1", gpus=(4, 4))

    nodes = [site.place(f"p{index}", 1, gpus=tokens, annotations=REQUIRED) for index in range(8)]
    assert nodes.count("n1") == placed


def test_a_gang_gets_all_its_devices_or_none(site):
    site.add_gpu_node("n1")
    site.add_group("g", 3)
    for index in range(3):
        site.submit(f"m{index}", 12, 4, group="g", annotations=REQUIRED)
    assert (site.schedule(), site.writes) == ({}, [])
    assert site.place("single", 1, 8) == "n1"

    site.delete("single")
    site.deallocate("single")
    site.add_gpu_node("n2")
    assert len(site.schedule()) == 3
    assert (
        len({(site.node_of(f"m{index}"), device) for index in range(3) for device in site.devices(f"m{index}")}) == 12
    )


def test_a_preemptor_evicts_only_for_the_devices_that_it_needs_and_they_are_kept_for_it(site):
    site.add_gpu_node("n1", (4, 0))
    site.place("cheap", 1, 2)
    site.place("dear", 1, 2, priority=5)
    site.run(guaranteed("bystander"), "n1")
    site.submit("urgent", 1, 2, priority=10)
    site.schedule()
    assert (victims(site), nominations(site)) == (["cheap"], {"urgent": "n1"})

    carry_out(site)
    site.delete("cheap")
    assert (site.schedule(), victims(site)) == (
        {},
        [],
    )  # its claim is still allocated, and nobody else must go for that
    site.submit("lesser", 1, 2)
    site.deallocate("cheap")
    assert site.schedule() == {"urgent": "n1"}


def test_a_lesser_pod_cannot_take_the_free_half_of_what_a_preemptor_needs(site):
    site.add_gpu_node("n1", (4, 0))
    site.place("victim", 1, 2)
    site.submit("urgent", 1, 4, priority=10)
    site.schedule()
    carry_out(site)

    assert site.place("lesser") is None
    assert "the room is reserved" in site.message("lesser")


def test_a_pod_is_woken_when_another_pushes_it_into_the_zone_of_the_free_devices(site):
    """A smaller pod with the same claim, which would still get the other zone, must not answer for it."""
    site.add_gpu_node("n1", (0, 2), (8, 8))
    site.submit("small", 2, annotations=REQUIRED)
    site.submit("large", 6, annotations=REQUIRED)
    assert site.schedule() == {}

    site.create(guaranteed("filler", 6))
    assert site.schedule() == {"filler": "n1"}
    site.start("filler")

    assert site.schedule() == {"large": "n1"}
