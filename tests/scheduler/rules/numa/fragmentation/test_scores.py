"""Where LeastFragmentation sends a pod."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from numafit.admission import Admitted, admit
from numafit.demand import demand_of
from numafit.kube.objects import PodSpec
from numafit.policy import Policy, Scope
from numafit.zones import DevicePool
from numafit_scheduler.cache.trial import Trial
from numafit_scheduler.planning.placer import Search
from numafit_scheduler.rules.numa.fragmentation.worth import Worth
from testbed import container, pod
from testbed.paper import GPU, PaperNode, machine
from tests.effort import EFFORT
from tests.scheduler.rig import Rig, configured, decoded, guaranteed, topology_profile
from tests.scheduler.rules.manifests import HOST, PREFERRED, plain, term
from tests.scheduler.rules.numa.fragmentation.hardware import BEST_EFFORT, EIGHT_GPUS, RESTRICTED

VF = "example.com/vf"


def place(rig, *manifests):
    """One after another, each admitted and reported before the next. Returns their nodes."""
    for manifest in manifests:
        rig.create(manifest)
        if rig.schedule():
            rig.start(manifest["metadata"]["name"])
    return [rig.node_of(manifest["metadata"]["name"]) for manifest in manifests]


def add_gpu_nodes(rig, **taken):
    """Each runs that many pods of one GPU."""
    for name, count in taken.items():
        rig.add_node(name, **EIGHT_GPUS)
        for index in range(count):
            rig.run(guaranteed(f"{name}-{index}", 8, "32Gi", 1), name)


def add_machine(rig, name, hardware):
    rig.nodes[name] = node = PaperNode(name, hardware)
    rig.put_node(node.node())
    rig.report(name)


def with_functions(hardware, count=64):
    return replace(hardware, devices=(*hardware.devices, DevicePool(VF, (1, 2), (count, count), (count, count))))


def with_no_gpus(name, cpu, **spec):
    return pod(name, container(cpu=cpu, memory="1Gi", extra={GPU: 0}), schedulerName="numafit", **spec)


def replicas(count, *size, **spec):
    pods = [guaranteed(f"replica-{index}", *size, labels={"app": "web"}, **spec) for index in range(count)]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": True}
    for each in pods:
        each["metadata"]["ownerReferences"] = [owner]
    return pods


def test_small_pods_fill_a_zone_and_then_its_node_so_that_a_whole_node_pod_fits(rig):
    add_gpu_nodes(rig, a=0, b=0)
    small = [guaranteed(f"p{index}", 4 + index, "16Gi", 1) for index in range(8)]

    assert place(rig, *small, guaranteed("large", 88, "320Gi", 8)) == ["a"] * 8 + ["b"]


def test_it_takes_a_zone_that_is_in_use_before_a_whole_zone_and_that_before_a_whole_node(rig):
    add_gpu_nodes(rig, idle=0, half=4, partly=3)

    assert place(rig, *(guaranteed(f"p{index}", 8, "32Gi", 1) for index in range(2)))[0] == "partly"
    assert rig.node_of("p1") != "idle"


def test_it_leaves_no_device_without_cpus_beside_it(rig):
    add_gpu_nodes(rig, hungry=0, modest=0)
    rig.run(guaranteed("many-cpus", 24, "16Gi", 1), "hungry")
    rig.run(guaranteed("few-cpus", 2, "16Gi", 1), "modest")

    assert place(rig, guaranteed("p", 24, "16Gi", 1)) == ["modest"]


def test_it_leaves_no_device_without_memory_beside_it_even_where_memory_is_not_pinned(rig):
    for name, memory in {"hungry": "190Gi", "modest": "4Gi"}.items():
        rig.add_node(name, **EIGHT_GPUS | {"policy": replace(RESTRICTED, static_memory=False)})
        rig.run(guaranteed(name, 8, memory, 1), name)

    assert place(rig, guaranteed("p", 8, "190Gi", 1)) == ["modest"]


def test_a_node_agent_in_every_lowest_zone_does_not_hide_which_nodes_are_whole(rig):
    for name in "abc":
        rig.add_node(name, **EIGHT_GPUS | {"policy": replace(RESTRICTED, static_memory=False)})
        rig.run(guaranteed(f"agent-{name}", 1), name)

    assert set(place(rig, *(guaranteed(f"p{index}", 8, "32Gi", 1) for index in range(8)))) == {"a"}


def test_a_small_node_is_broken_before_a_large_one(rig):
    add_gpu_nodes(rig, large=0)
    rig.add_node("small", (48, 48), gpus=(1, 1), memory_gib=192)

    assert place(rig, guaranteed("p", 8, "32Gi", 1)) == ["small"]


def test_on_nodes_with_cpus_alone_it_keeps_zones_whole(rig):
    for name in "abc":
        rig.add_node(name, (16, 16))
    small = [guaranteed(f"small-{index}", 4) for index in range(8)]
    place(rig, *small)

    assert None not in place(rig, *(guaranteed(f"large-{index}", 16) for index in range(4)))


def test_pods_without_devices_keep_off_zones_with_free_ones_while_there_is_room_elsewhere(rig):
    add_gpu_nodes(rig, partly=3, idle=0, full=8)
    rig.add_node("plain", (16, 16))

    nodes = place(rig, *(guaranteed(f"p{index}", 8) for index in range(9)))
    assert Counter(nodes[:8]) == {"plain": 4, "full": 4}
    assert nodes[8] == "partly"


def test_a_pod_of_network_functions_keeps_off_the_gpus_and_a_gpu_pod_is_not_misled_by_them(rig):
    add_machine(rig, "gpus-idle", with_functions(machine(**EIGHT_GPUS)))
    add_machine(rig, "gpus-used", with_functions(machine(**EIGHT_GPUS)))
    add_machine(rig, "telco", with_functions(machine((16, 16))))
    rig.run(guaranteed("resident", 8, "32Gi", 1), "gpus-used")
    function = pod("function", container(cpu=4, memory="1Gi", extra={VF: 2}), schedulerName="numafit")

    assert place(rig, function, guaranteed("train", 8, "32Gi", 1)) == ["telco", "gpus-used"]


@pytest.mark.parametrize("count", [8, 64])
def test_pods_without_devices_take_the_nodes_with_network_functions_before_those_with_gpus(rig, count):
    add_gpu_nodes(rig, gpus=1)
    add_machine(rig, "telco", with_functions(machine((48, 48)), count))

    assert place(rig, guaranteed("small", 2), guaranteed("large", 16)) == ["telco", "telco"]


def test_a_gpu_pod_breaks_no_whole_node_to_avoid_a_lesser_device(rig):
    add_gpu_nodes(rig, idle=0)
    add_machine(rig, "used", with_functions(machine(**EIGHT_GPUS)))
    rig.run(guaranteed("resident", 8, "32Gi", 1), "used")

    assert place(rig, guaranteed("p", 8, "32Gi", 1)) == ["used"]


def test_a_pod_goes_where_it_gets_exclusive_cpus_unless_that_is_beside_free_devices(rig):
    rig.add_node("shared", policy=Policy())
    rig.add_node("pinning", (4, 0))
    add_gpu_nodes(rig, gpus=0)

    assert place(rig, guaranteed("a", 4), guaranteed("b", 4)) == ["pinning", "shared"]


def test_a_daemon_set_with_pinned_memory_does_not_make_every_node_a_used_one(rig):
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "2", "controller": True}
    for name in (f"n{index}" for index in range(10)):
        rig.add_node(name)
        agent = guaranteed(f"agent-{name}", "100m", "128Mi")
        rig.run(agent | {"metadata": agent["metadata"] | {"ownerReferences": [owner]}}, name)

    assert len(set(place(rig, *replicas(10, 2)))) == 2


def test_devices_that_report_no_zone_are_packed_and_spared_too(rig):
    for name in ("idle", "used", "plain"):
        manifest = rig.add_node(name, (48, 48), memory_gib=192).node()
        manifest["status"]["allocatable"] |= {GPU: "8"} if name != "plain" else {}
        rig.put_node(manifest)
    rig.run(guaranteed("resident", 2, gpus=1), "used")

    assert place(rig, guaranteed("train", 2, gpus=1), guaranteed("web", 2)) == ["used", "plain"]


def test_a_node_that_can_align_the_pod_comes_before_one_that_it_would_fill(rig):
    rig.add_node("split", (8, 8), gpus=(3, 3), policy=BEST_EFFORT)
    rig.add_node("exactly-full", (2, 2), gpus=(2, 2), policy=BEST_EFFORT)
    rig.add_node("aligned", (48, 48), gpus=(2, 4), policy=BEST_EFFORT)

    assert place(rig, guaranteed("p", 4, gpus=4)) == ["aligned"]


def fragmented_fleet(draw, zones, scope):
    rig, policy = Rig(), replace(BEST_EFFORT, scope=scope, static_memory=draw.random() < 0.5)
    for number in range(draw.choice((6, 20, 80))):
        node = rig.add_node(name := f"n{number}", (16,) * zones, gpus=(4,) * zones, policy=policy)
        for index in range(draw.randint(zones, 3 * zones)):
            size = draw.randint(1, 6), f"{draw.choice((2, 8, 40))}Gi", draw.randint(0, 2)
            resident = guaranteed(f"{name}-{index}", *size)
            if isinstance(admit(node.state, demand_of(decoded(resident["spec"], PodSpec))), Admitted):
                rig.run(resident, name)
        for resident in draw.sample(list(rig.cluster.nodes[name].pods), len(node.pods) // 3):
            rig.delete(resident.name)
    return rig


@pytest.mark.parametrize("seed", range(6 * EFFORT))
def test_on_a_fragmented_best_effort_fleet_no_node_could_give_a_pod_fewer_zones(seed):
    draw = random.Random(seed)
    rig = fragmented_fleet(draw, zones=(2, 2, 4)[seed % 3], scope=list(Scope)[seed % 2])
    had_choice = 0
    for index in range(12):
        count = draw.choice((1, 1, 2))
        sizes = [(draw.randint(1, 14 // count), draw.randint(1, 4 // count)) for _ in range(count)]
        apps = [container(f"c{n}", cpus, "4Gi", {GPU: gpus}) for n, (cpus, gpus) in enumerate(sizes)]
        rig.create(pod(name := f"p{index}", *apps, schedulerName="numafit"))
        rig.cycle.absorb()
        info, widths = rig.info(name), {}
        for node in rig.planner.placer_of(info).search(info).nodes():
            widths[node.name] = admit(node.states.expected, info.demand).zones.bit_count()

        if chosen := rig.schedule().get(name):
            assert widths[chosen] == min(widths.values())
            rig.start(name)
            had_choice += len(set(widths.values())) > 1
    assert had_choice


def test_a_proxy_beside_the_main_container_does_not_keep_pods_out_of_the_higher_zone(rig):
    add_gpu_nodes(rig, idle=0, half=4)
    apps = container("app", 8, "32Gi", {GPU: 1}), container("proxy", "100m", "128Mi")

    assert place(rig, pod("p", *apps, schedulerName="numafit")) == ["half"]


def test_a_kubelet_that_aligns_devices_comes_before_one_that_does_not_and_both_kinds_are_packed(rig):
    for name in ("none-idle", "none-used"):
        rig.add_node(name, **EIGHT_GPUS | {"policy": Policy(static_cpus=True)})
    rig.run(guaranteed("resident", 8, gpus=1), "none-used")
    rig.add_node("aligning", (8, 8), gpus=(2, 0))

    assert place(rig, guaranteed("a", 4, gpus=2), guaranteed("b", 4, gpus=2)) == ["aligning", "none-used"]


def test_the_pods_own_spread_constraint_outranks_packing(rig):
    add_gpu_nodes(rig, a=0, b=0, c=0)
    softly = [term("web", maxSkew=1, whenUnsatisfiable="ScheduleAnyway")]

    assert Counter(place(rig, *replicas(6, 4, "8Gi", 1, topologySpreadConstraints=softly))) == dict.fromkeys("abc", 2)


def test_so_does_its_preferred_anti_affinity(rig):
    add_gpu_nodes(rig, a=0, b=0, c=0)
    affinity = {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term("web")}]}}

    assert sorted(place(rig, *replicas(3, 4, "8Gi", 1, affinity=affinity))) == ["a", "b", "c"]


def test_so_does_the_weakest_of_its_preferred_node_affinities(rig):
    def prefer(weight, *names):
        return {
            "weight": weight,
            "preference": {"matchExpressions": [{"key": HOST, "operator": "In", "values": names}]},
        }

    add_gpu_nodes(rig, used=3, idle=0)
    affinity = {"nodeAffinity": {PREFERRED: [prefer(100, "used", "idle"), prefer(1, "idle")]}}

    assert place(rig, guaranteed("p", 8, gpus=1, affinity=affinity)) == ["idle"]


def test_so_does_a_taint_that_asks_to_be_avoided(rig):
    add_gpu_nodes(rig, used=3, idle=0)
    rig.put_node(rig.nodes["used"].node(taints=[{"key": "draining", "effect": "PreferNoSchedule"}]))

    assert place(rig, guaranteed("p", 8, gpus=1)) == ["idle"]


def test_replicas_spread_over_the_nodes_that_are_in_use_and_leave_the_whole_ones(rig):
    add_gpu_nodes(rig, idle=0, a=1, b=2, c=1)

    assert sorted(place(rig, *replicas(3, 8, "32Gi", 1))) == ["a", "b", "c"]


@pytest.mark.parametrize(("idle", "used"), [(4, 1), (5, 2), (20, 2)])
def test_replicas_take_a_second_unused_node_only_while_most_nodes_stay_unused(rig, idle, used):
    add_gpu_nodes(rig, **{f"n{index}": 0 for index in range(idle)})

    assert len(set(place(rig, *replicas(6, 8, "32Gi", 1)))) == used


@pytest.mark.parametrize(
    ("manifest", "others"),
    [(plain, {}), (guaranteed, {"labels": {"pool": "other"}}), (guaranteed, {}), (with_no_gpus, {})],
    ids=["burstable", "zoned on no node that it selects", "zoned only beside free GPUs", "with a limit of 0 GPUs"],
)
def test_pods_that_are_not_zoned_are_placed_as_under_least_allocated(tmp_path, manifest, others):
    def nodes(config, with_gpus):
        rig, draw = Rig(config), random.Random(1).randint
        for index in range(6):
            rig.add_node(f"n{index}", (draw(8, 32),), {"pool": "web"}, policy=Policy())
        if with_gpus:
            rig.add_node("gpus", **EIGHT_GPUS | {"labels": {"pool": "web"}} | others)
        return place(rig, *(manifest(f"p{n}", cpu=draw(1, 3), nodeSelector={"pool": "web"}) for n in range(12)))

    spreading = configured(tmp_path, topology_profile(scoringStrategy={"type": "LeastAllocated"}))
    assert nodes(None, with_gpus=True) == nodes(spreading, with_gpus=manifest is plain)
    assert len(set(nodes(None, with_gpus=True))) > 2


@pytest.mark.parametrize(
    ("plugin", "strategy", "packs"),
    [
        ("NodeResourceTopologyMatch", {}, True),
        ("NodeResourceTopologyMatch", {"type": "LeastFragmentation"}, True),
        ("NodeResourceTopologyMatch", {"type": "LeastAllocated"}, False),
        ("NodeResourceTopologyMatch", {"resources": [{"name": "cpu", "weight": 2}]}, False),
        ("NodeResourcesFit", {"type": "LeastAllocated"}, False),
    ],
)
def test_it_is_the_default_unless_the_profile_has_a_strategy(tmp_path, plugin, strategy, packs):
    rig = Rig(configured(tmp_path, {"pluginConfig": [{"name": plugin, "args": {"scoringStrategy": strategy}}]}))
    add_gpu_nodes(rig, used=1, idle=0)

    assert place(rig, guaranteed("p", 8, gpus=1)) == ["used" if packs else "idle"]


def test_a_profile_that_disables_the_score_of_the_zones_does_not_pack(tmp_path):
    rig = Rig(configured(tmp_path, {"plugins": {"score": {"disabled": [{"name": "NodeResourceTopologyMatch"}]}}}))
    add_gpu_nodes(rig, used=1, idle=0)

    assert place(rig, guaranteed("p", 8, gpus=1)) == ["idle"]


def test_a_node_that_needs_no_report_comes_after_a_trusted_one_but_before_free_gpus(tmp_path):
    rig = Rig(configured(tmp_path, topology_profile(nodesWithoutTopology={})))
    rig.add_node("unknown", **EIGHT_GPUS, report=False)
    rig.add_node("web", report=False)
    add_gpu_nodes(rig, trusted=0)

    assert place(rig, guaranteed("train", 8, gpus=1), guaranteed("serve", 2)) == ["trusted", "web"]


def test_a_gang_fills_the_gaps_and_leaves_the_whole_node(rig):
    add_gpu_nodes(rig, idle=0, a=6, b=4)
    rig.add_group("g", 3)
    rig.create(*(guaranteed(f"m{index}", 16, "64Gi", 2, group="g") for index in range(3)))

    assert Counter(rig.schedule().values()) == {"a": 1, "b": 2}


def test_a_burst_of_unlike_pods_fills_both_zones_before_any_report(rig):
    add_gpu_nodes(rig, a=0, b=0, c=0)
    rig.create(*(guaranteed(f"p{index}", 3 + index, "16Gi", 1) for index in range(7)))

    assert Counter(rig.schedule().values()) == {"a": 7}


def test_a_node_that_has_made_one_pod_of_a_burst_wait_is_not_asked_again_for_each_of_the_others(rig, monkeypatch):
    asked, confirms, draw = [], Search.confirms, random.Random(1).randint
    monkeypatch.setattr(Search, "confirms", lambda search, node: asked.append(node) or confirms(search, node))
    for index in range(120):
        rig.add_node(f"n{index}", gpus=(2, 2))
    rig.create(*(guaranteed(f"p{index}", draw(1, 6), f"{1024 + index}Mi", draw(0, 1)) for index in range(300)))

    assert len(rig.schedule()) == 300 < len(asked) <= 300 + 120


def test_the_measure_follows_trials_and_nodes_that_change_or_go(rig):
    """It is kept up to date node by node, and must equal that of a scheduler that has just started."""
    add_gpu_nodes(rig, gone=2, a=3, b=0)
    rig.create(guaranteed("p", 8, "32Gi", 1, schedulerName="other"))
    rig.cluster.review()
    demand, worth = rig.info("p").demand, rig.cluster.index(Worth)
    with Trial(rig.cluster) as trial:
        trial.remove_pods(rig.cluster.nodes["a"], rig.cluster.nodes["a"].pods)
        worth.lost_to(demand)
    for name in ("gone-0", "gone-1"):
        rig.delete(name)
    rig.cluster.drop_node("gone")
    rig.cluster.drop_nrt("gone")
    rig.cluster.review()
    fresh = Rig()
    for each in (fresh, rig):
        each.add_node("new", (8, 8))
    add_gpu_nodes(fresh, a=3, b=0)
    for each in (fresh, rig):
        each.add_node("b", (16, 16), gpus=(2, 0))
        each.cluster.review()

    assert worth.lost_to(demand).tolist() == fresh.cluster.index(Worth).lost_to(demand).tolist()
