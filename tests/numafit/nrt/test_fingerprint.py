"""The pod fingerprint, against values computed apart from this code."""

import pytest

from numafit.nrt.fingerprint import digest, is_exclusive
from testbed import container
from tests.agent.snapshots import demand

GPU = "example.com/gpu"
LONG = "telco-ran-production-east-zone-number-1/distributed-unit-baseband-worker-5d8f7c9b64-x2k9q"


@pytest.mark.parametrize(
    ("pods", "expected"),
    [
        ("", "ef46db3751d8e999"),
        ("default/alpha", "9d23b829b8f39bf5"),
        ("default/alpha ml/trainer-0 kube-system/dns-7f9c", "bbfe08f30e36ecbd"),
        (f"{LONG} a/b b/a ml/trainer-0 ml/trainer-1", "d22516d3e9dea36e"),
        ("default/pod-409", "0063089f091c3bfc"),
    ],
)
def test_known_sets_of_pods_in_any_order(pods, expected):
    keys = [tuple(name.split("/")) for name in pods.split()]
    assert digest(keys) == digest(reversed(keys)) == f"pfp0v001{expected}"


@pytest.mark.parametrize(
    ("asked", "counted"),
    [
        (demand(container(cpu="500m", memory="1Gi")), True),
        (demand(container(cpu=2)), False),
        (demand(container(extra={GPU: 1})), True),
        (demand(container(extra={"example.com/unlisted": 1})), False),
        (demand(container(), init=[container("setup", extra={GPU: 1})]), False),
        (demand(container(), init=[container("proxy", extra={GPU: 1}, restartPolicy="Always")]), True),
    ],
    ids=["Guaranteed", "Burstable", "device", "device of no zone", "init container", "sidecar"],
)
def test_which_pods_have_exclusive_resources(asked, counted):
    assert is_exclusive(asked, [GPU]) == counted
