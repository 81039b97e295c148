"""Which devices a claim gets, what is written, and what wakes a pod that gets none."""

import itertools
import random

import pytest

from numafit.kube.client import ApiError
from numafit_scheduler.cache.devices.records import FINALIZER
from numafit_scheduler.effects.metrics import Metrics
from numafit_scheduler.framework.rule import Reason
from testbed.claims import (
    DRIVER,
    claiming,
    device_class,
    exactly,
    first_available,
    gpus,
    resource_claim,
    resource_slice,
)
from tests.scheduler.rig import configured, guaranteed
from tests.scheduler.rules.claims.site import Site
from tests.scheduler.rules.manifests import drop, put

OWN = f'device.attributes["{DRIVER}"]'


def models(*names):
    return {f"gpu-{index}": {"model": {"string": name}} for index, name in enumerate(names)}


def model(name):
    return [f'{OWN}.model == "{name}"']


def allocated_by_another(site, name, *devices, node="n1", **status):
    results = [{"request": "gpus", "driver": DRIVER, "pool": node, "device": device} for device in devices]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}}
    site.put_claim(resource_claim(name, exactly(len(devices))) | {"status": {"allocation": allocation, **status}})


def test_the_finalizer_comes_first_and_then_the_allocation_with_its_configuration_and_consumer(site):
    opaque = {"opaque": {"driver": DRIVER, "parameters": {"sharing": "none"}}}
    put(site, device_class(config=[opaque]))
    site.add_gpu_node("n1")
    site.put_claim(resource_claim("c", exactly(2), config=[opaque | {"requests": ["gpus"]}]))
    site.create(claiming(guaranteed("p"), "c"))

    assert site.schedule() == {"p": "n1"}
    assert site.writes == [("c", "finalizer"), ("c", "status")]
    assert site.claims["c"]["metadata"]["finalizers"] == [FINALIZER]
    on_n1 = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}
    assert site.claims["c"]["status"] == {
        "reservedFor": [{"resource": "pods", "name": "p", "uid": site.info("p").uid}],
        "allocation": {
            "devices": {
                "results": [{"request": "gpus", "driver": DRIVER, "pool": "n1", "device": f"gpu-{n}"} for n in (0, 1)],
                "config": [opaque | {"source": source, "requests": ["gpus"]} for source in ("FromClass", "FromClaim")],
            },
            "nodeSelector": {"nodeSelectorTerms": [on_n1]},
        },
    }


def test_no_device_is_given_twice_before_the_writes_and_a_withdrawn_pod_gives_its_back(site):
    site.add_gpu_node("n1", (1, 0))
    site.submit("first")
    site.submit("second")
    assert (site.step(bind=False), site.step(bind=False)) == ({"first": "n1"}, {})
    assert site.message("second").endswith('too few devices are free for the request "gpus" of the claim "second"')

    site.delete("first")
    assert site.schedule() == {"second": "n1"}


def test_a_pod_waits_for_its_claim_to_be_made_and_then_for_a_class_a_slice_and_a_release(site):
    site.add_node("n1")
    drop(site, "DeviceClass", DRIVER)
    site.create(claiming(guaranteed("p"), "c"))

    def message():
        assert site.schedule() == {}
        return site.message("p")

    assert 'the resource claim "c" does not exist' in message()
    assert site.reason("p") is Reason.WAITING_FOR_CLAIM
    site.put_claim(resource_claim("c", exactly()))
    assert f'the device class "{DRIVER}" does not exist' in message()
    put(site, device_class())
    assert "too few devices match" in message()
    allocated_by_another(site, "theirs", "gpu-0")
    put(site, resource_slice("n1", gpus(1)))
    assert site.schedule() == {}
    site.deallocate("theirs")
    assert site.schedule() == {"p": "n1"}


def test_a_release_wakes_only_the_pods_for_which_it_frees_enough(site):
    site.add_gpu_node("n1")
    allocated_by_another(site, "small", "gpu-0")
    allocated_by_another(site, "large", *(f"gpu-{index}" for index in range(1, 8)))
    for index in range(5):
        site.submit(f"p{index}", 1, 4)
    site.schedule()
    before = site.attempts
    site.deallocate("small")

    assert (site.schedule(), site.attempts) == ({}, before)


def test_the_pods_behind_the_one_that_takes_a_released_device_are_not_tried(site):
    site.add_gpu_node("n1", (1, 0))
    site.place("running")
    for index in range(20):
        site.submit(f"p{index}")
    site.schedule()

    for holder, successor in itertools.pairwise(["running", "p0", "p1", "p2"]):
        before = site.attempts
        site.delete(holder)
        site.deallocate(holder)
        assert (site.schedule(), site.attempts) == ({successor: "n1"}, before + 1)
        site.start(successor)


def test_a_shared_claim_is_allocated_once_and_keeps_its_pods_together(site):
    site.add_gpu_node("n1")
    site.add_gpu_node("n2")
    site.put_claim(resource_claim("shared", exactly(2)))
    site.create(*(claiming(guaranteed(name, 12), "shared") for name in "abc"))
    assert [site.step(bind=False) for _ in "abc"] == [{"a": "n1"}, {"b": "n1"}, {}]

    site.bind("b")
    site.bind("a")
    assert [each["name"] for each in site.claims["shared"]["status"]["reservedFor"]] == ["b", "a"]
    assert 'the devices of the claim "shared" cannot be reached' in site.message("c")


def test_an_allocation_that_another_scheduler_makes_before_ours_is_written_fails_the_bind(site):
    site.add_gpu_node("n1", (1, 0))
    site.submit("p")
    site.step(bind=False)
    allocated_by_another(site, "theirs", "gpu-0")

    with pytest.raises(ApiError, match=f"has lost the device {DRIVER}/n1/gpu-0"):
        site.prepare("p")
    assert site.writes == []


def test_a_device_that_two_claims_have_is_counted_until_one_lets_go(site):
    sample = Metrics(site.planner, site.queue).registry.get_sample_value
    for name in ("one", "two"):
        allocated_by_another(site, name, "gpu-0")
    assert sample("numafit_scheduler_devices_allocated_twice") == 1

    site.deallocate("one")
    assert sample("numafit_scheduler_devices_allocated_twice") == 0


def test_an_old_version_from_the_watch_does_not_undo_a_write(site):
    site.add_gpu_node("n1", (1, 0))
    site.submit("first")
    unallocated = site.claims["first"]
    site.schedule()
    put(site, unallocated)

    assert site.place("second") is None


def test_the_first_alternative_that_a_node_can_meet_is_taken(site):
    site.add_node("n1")
    put(site, resource_slice("n1", models("large", "small", "small")))
    request = first_available("gpus", exactly(1, "one", where=model("large")), exactly(2, "two", where=model("small")))

    assert [site.place(name, 1, request) and site.devices(name) for name in "abc"] == [
        ["gpu-0"],
        ["gpu-1", "gpu-2"],
        None,
    ]
    assert site.claims["b"]["status"]["allocation"]["devices"]["results"][0]["request"] == "gpus/two"


def test_a_request_for_all_needs_each_of_them_free_and_the_pool_whole_unless_it_has_admin_access(site):
    site.add_gpu_node("n1", (1, 1))
    site.add_node("n2")
    put(site, resource_slice("n2", gpus(2), pool={"name": "n2", "generation": 1, "resourceSliceCount": 2}))
    allocated_by_another(site, "theirs", "gpu-0")

    assert site.place("all", 1, exactly(None)) is None
    assert site.place("monitor", 1, exactly(None, adminAccess=True)) == "n1"
    site.deallocate("theirs")
    assert site.schedule() == {"all": "n1"}


def test_only_the_newest_generation_of_a_pool_is_offered(site):
    site.add_gpu_node("n1", (1, 0))
    newer = resource_slice("n1", gpus(1, name="new"), pool={"name": "n1", "generation": 2, "resourceSliceCount": 1})
    put(site, newer | {"metadata": {"name": "newer"}})

    assert [site.place(name) and site.devices(name) for name in "ab"] == [["new-0"], None]


def test_a_device_that_several_nodes_reach_is_given_once_and_pins_its_claim_to_them(site):
    for name, rack in {"n1": "a", "n2": "b", "n3": "b"}.items():
        site.add_node(name, labels={"rack": rack})
    in_rack = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["b"]}]}]}
    put(site, resource_slice("fabric", models("remote"), nodeName=None, nodeSelector=in_rack))

    assert (site.place("a"), site.place("b")) == ("n2", None)
    assert site.claims["a"]["status"]["allocation"]["nodeSelector"] == in_rack


@pytest.mark.parametrize(
    "fields",
    [
        {"consumesCounters": [{"counterSet": "memory", "counters": {}}]},
        {"taints": [{"key": "broken", "effect": "NoSchedule"}]},
        {"allowMultipleAllocations": True},
        {"bindingConditions": ["Attached"]},
        {"fieldOfTomorrow": 1},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_device_with_a_field_that_is_not_evaluated_is_unusable_by_name(site, fields):
    site.add_node("n1")
    put(
        site,
        resource_slice("n1", {}) | {"spec": resource_slice("n1", {})["spec"] | {"devices": [{"name": "d", **fields}]}},
    )

    assert site.place("p") is None
    assert f"{DRIVER}/n1/d has the field {next(iter(fields))}, which numafit does not evaluate" in site.message("p")


@pytest.mark.parametrize(
    ("request_", "constraints", "words"),
    [
        (exactly(capacity={"requests": {"memory": "1Gi"}}), [], "the field capacity"),
        (exactly(tolerations=[{"operator": "Exists"}]), [], "the field tolerations"),
        (exactly(), [{"distinctAttribute": f"{DRIVER}/model"}], "the field distinctAttribute"),
        (exactly(where=['isURL("x")']), [], "'isURL'"),
    ],
)
def test_a_claim_with_such_a_field_is_unsupported_by_name(site, request_, constraints, words):
    site.add_gpu_node("n1")

    assert site.place("p", 1, request_, constraints=constraints) is None
    assert (site.reason("p"), words in site.message("p")) == (Reason.UNSUPPORTED, True)


def test_a_profile_without_the_rule_binds_no_pod_that_has_a_claim(tmp_path):
    site = Site(configured(tmp_path, {"plugins": {"multiPoint": {"disabled": [{"name": "DynamicResources"}]}}}))
    site.add_gpu_node("n1")

    assert site.place("p") is None
    assert site.reason("p") is Reason.UNSUPPORTED


def test_a_selector_that_fails_ends_the_attempt_unless_another_rule_has_excluded_that_node(site):
    site.add_gpu_node("nameless")
    site.add_node("named")
    put(site, resource_slice("named", models("large")))
    request = exactly(where=model("large"))

    assert site.place("anywhere", 1, request) is None
    assert f"fails on the device {DRIVER}/nameless/gpu-0" in site.message("anywhere")
    assert site.place("selective", 1, request, nodeSelector={"kubernetes.io/hostname": "named"}) == "named"


@pytest.mark.parametrize("change", ["cordon", "drop the slice"])
def test_a_pod_is_woken_when_the_device_on_which_its_selector_fails_no_longer_counts(site, change):
    site.add_gpu_node("nameless")
    site.add_node("named")
    put(site, resource_slice("named", models("large")))
    assert site.place("p", 1, exactly(where=model("large"))) is None

    if change == "cordon":
        site.put_node(site.nodes["nameless"].node(unschedulable=True))
    else:
        drop(site, "ResourceSlice", f"nameless-{DRIVER}")
    assert site.schedule() == {"p": "named"}


@pytest.mark.parametrize(("count", "words"), [(33, "more than 32 devices"), (-3, "cannot be read")])
def test_an_absurd_count_is_named(site, count, words):
    site.add_gpu_node("n1")

    assert site.place("p", 1, count) is None
    assert words in site.message("p")


@pytest.mark.parametrize("spec", [{"nodeName": ["n1"]}, {"devices": [{"name": ["a"]}]}, {"pool": None}])
def test_a_malformed_slice_is_refused_and_leaves_the_others_alone(site, spec):
    site.add_gpu_node("n1")
    with pytest.raises(ValueError, match="malformed"):
        put(site, (published := resource_slice("n2", {})) | {"spec": published["spec"] | spec})
    put(site, resource_slice("n1", {"odd": {"firmware": {"version": "1.0"}}}, "other.example.com"))

    assert site.place("p") == "n1"


def test_requests_that_cannot_be_met_among_many_like_devices_are_refused_without_trying_each_order(site):
    site.add_gpu_node("n1", (15, 15))

    assert site.place("p", 1, exactly(16, "a"), exactly(15, "b")) is None
    assert "no choice of the free devices" in site.message("p")


@pytest.mark.parametrize("seed", range(150))
def test_a_claim_is_allocated_exactly_if_some_choice_of_devices_meets_it(site, seed):
    draw = random.Random(seed)
    kinds = [{"model": draw.choice("ab"), "link": draw.choice("xyz")} for _ in range(draw.randint(3, 6))]
    wanted = [(draw.randint(1, 2), draw.choice(["a", "b", "ab"])) for _ in range(draw.randint(1, 3))]
    linked = [index for index in range(len(wanted)) if draw.random() < 0.6]
    site.add_node("n1")
    put(
        site,
        resource_slice("n1", {str(n): {k: {"string": v} for k, v in each.items()} for n, each in enumerate(kinds)}),
    )
    requests = [exactly(n, f"r{i}", where=[f'"{of}".contains({OWN}.model)']) for i, (n, of) in enumerate(wanted)]
    constraints = [{"matchAttribute": f"{DRIVER}/link", "requests": [f"r{i}" for i in linked]}] if linked else []

    def meets(devices):
        owners = [index for index, (count, _) in enumerate(wanted) for _ in range(count)]
        pairs = [(owner, kinds[device]) for owner, device in zip(owners, devices, strict=True)]
        links = {kind["link"] for owner, kind in pairs if owner in linked}
        return (
            len(set(devices)) == len(devices) and len(links) < 2 and all(k["model"] in wanted[o][1] for o, k in pairs)
        )

    is_possible = any(map(meets, itertools.permutations(range(len(kinds)), sum(count for count, _ in wanted))))
    assert bool(site.place("p", 1, *requests, constraints=constraints)) == is_possible
    assert not is_possible or meets([int(name) for name in site.devices("p")])
