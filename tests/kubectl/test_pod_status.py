"""What the plugin makes of a pod's class, and of a refusal that is no longer fresh."""

import pytest

from tests.kubectl.world import landings
from tests.scheduler.rig import guaranteed


@pytest.mark.parametrize(("version", "zones"), [("v1.33.4", [0]), ("v1.34.3", []), ("v1.36.0", []), ("v1.37.1", [0])])
def test_empty_pod_level_resources_unpin_a_simulated_pod_only_from_1_34_to_1_36(world, version, zones):
    world.node("n1")
    world.objects[-1]["status"]["nodeInfo"] = {"kubeletVersion": version}

    assert list(landings(world.simulate(guaranteed("p", cpu=2, resources={})).json).values()) == [("n1", zones)]


def test_explain_names_a_refusal_after_the_containers_have_got_statuses(world):
    world.node("n1")
    statuses = [{"name": "app", "state": {"terminated": {"reason": "ContainerStatusUnknown"}}}]
    status = {"phase": "Failed", "reason": "TopologyAffinityError", "containerStatuses": statuses}
    world.add(guaranteed("p", node="n1") | {"status": status})

    assert world.explain("p")["state"] == "refused"
