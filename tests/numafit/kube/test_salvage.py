"""What is kept of a pod that cannot be decoded whole, and of JSON that msgspec refuses."""

import copy
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from numafit.demand import demand_of
from numafit.kube import mending
from numafit.kube.objects import Node, Pod
from numafit.kube.salvage import PartialPod, decode_object

SIZE = {"cpu": "6", "memory": "1Gi"}
TERM = {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a"]}]}
POD = {
    "metadata": {
        "name": "p",
        "namespace": "default",
        "labels": {"app": "db", "tier": "back"},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Job", "name": "j", "uid": "u"}],
    },
    "spec": {
        "nodeName": "n1",
        "priority": 5,
        "containers": [{"name": "app", "resources": {"requests": SIZE, "limits": SIZE}, "ports": [{"hostPort": 80}]}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [TERM]}}},
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "c"}}],
    },
    "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
}


def paths(value, above=()):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield (*above, key)
        yield from paths(value[key], (*above, key))


def edited(path, *value):
    """POD with that value at the path, or with none."""
    pod = parent = json.loads(json.dumps(POD))
    for key in path[:-1]:
        parent = parent[key]
    if value:
        parent[path[-1]] = copy.copy(value[0])
    else:
        del parent[path[-1]]
    return json.dumps(pod).encode()


def readable_without(path):
    """An object that lacks a required field is lost with it."""
    try:
        return msgspec.json.decode(edited(path), type=Pod)
    except msgspec.ValidationError:
        return readable_without(path[:-1])


def test_one_bad_value_anywhere_in_a_pod_loses_nothing_else():
    for path in paths(POD):
        pod, expected = decode_object(edited(path, True), Pod), readable_without(path)

        assert isinstance(pod, PartialPod), path
        assert (pod.metadata, pod.spec, pod.status) == (expected.metadata, expected.spec, expected.status), path


def test_a_partial_pod_names_its_field_and_keeps_its_node_and_requests():
    pod = decode_object(edited(("spec", "containers", 0, "ports", 0, "hostPort"), "http"), Pod)

    assert pod.problem == "the field spec.containers[0].ports[0].hostPort cannot be read: expected `int`, got `str`"
    assert (pod.spec.node_name, demand_of(pod.spec)) == ("n1", demand_of(msgspec.convert(POD, Pod).spec))


def test_a_whole_pod_is_not_partial_and_other_kinds_are_never_guessed_at():
    assert type(decode_object(json.dumps(POD).encode(), Pod)) is Pod
    with pytest.raises(msgspec.ValidationError):
        decode_object(b'{"spec": {"taints": 7}}', Node)


TEXT = st.text('[]{}"\\ud80\U0001f600\n:,', max_size=6)
JSON = st.recursive(TEXT, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3))


@given(JSON, st.integers(mending.KEPT_DEPTH - 4, mending.KEPT_DEPTH), st.booleans())
def test_mending_changes_nothing_but_what_lies_too_deep(value, depth, escaped):
    def cut(value, room):
        if isinstance(value, str):
            return value
        if not room:
            return None
        if isinstance(value, list):
            return [cut(each, room - 1) for each in value]
        return {key: cut(each, room - 1) for key, each in value.items()}

    for _ in range(depth):
        value = [value, "after"]

    mended = mending.mended(json.dumps(value, ensure_ascii=escaped).encode())

    assert msgspec.json.decode(mended) == cut(value, mending.KEPT_DEPTH)


@pytest.mark.parametrize("unit", [b'"', b'\\"', b"\\", b"a", b"]"])
def test_mending_a_long_text_that_is_not_json_ends(unit):
    data = b'["' + unit * (1 << 19)

    assert mending.mended(data) == data
