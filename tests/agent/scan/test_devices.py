"""Devices that are late, unhealthy, or in two zones or none, on a real kubelet."""

import pytest

from numafit.zones import Share
from testbed import Device, container, wait_for
from testbed.kubelet.devices import DevicePlugin
from tests.agent.rig import SMALL, Rig, eventually, triples, unique


@pytest.fixture(scope="module")
def shared(cluster):
    return Rig(cluster, cluster.add_node("shared", SMALL)).start()


@pytest.fixture
def rig(shared):
    yield shared
    shared.clear()


def register(rig, *devices):
    """A plugin for a new resource, once the Node has it."""
    name = unique("device")
    plugin = DevicePlugin(f"example.com/{name}", devices, rig.node.root_dir / f"device-plugins/{name}.sock")
    rig.node.plugins[plugin.resource] = plugin
    plugin.start()
    wait_capacity(rig, plugin)
    return plugin


def wait_capacity(rig, plugin):
    def capacity():
        return rig.api.get(f"/api/v1/nodes/{rig.node.name}")["status"]["capacity"].get(plugin.resource)

    eventually(capacity, str(len(plugin.devices)))


def expect(rig, plugin, zones):
    eventually(lambda: triples(rig.nrt(), plugin.resource), zones)


def test_a3_devices_in_no_real_zone_count_for_none(rig):
    plugin = register(rig, Device("g0", (0,)), Device("g1", (5,)), Device("g2", (-1,)), Device("g3"))
    expect(rig, plugin, {"node-0": (1, 1, 1)})
    assert [zone["name"] for zone in rig.nrt()["zones"]] == ["node-0", "node-1"]
    assert f"{plugin.resource}@=3/3/3" in rig.attribute("numafit/unlisted")

    rig.admit("holder", container(extra={plugin.resource: 1}))
    expect(rig, plugin, {"node-0": (1, 1, 0)})
    (warning,) = [line for line in rig.agent.log.splitlines() if plugin.resource in line]
    assert "g1 claims to be in zone 5" in warning


def test_devices_that_are_all_in_zone_minus_one_fit_no_zone(rig):
    """Unlike devices without topology, they give hints: an empty list of them."""
    plugin = register(rig, Device("d0", (-1,)))
    rig.send("hopeful", container(extra={plugin.resource: 1}))
    assert rig.api.wait_verdict("hopeful") == "TopologyAffinityError"
    wait_for(lambda: f"{plugin.resource}@=1/1/1" in (rig.attribute("numafit/unlisted") or ""), "the pool to show")


def test_a_resource_without_topology_is_left_to_the_node(rig):
    plugin = register(rig, Device("d0"), Device("d1"))
    uid = rig.admit("holder", container(cpu=1, memory="1Gi", extra={plugin.resource: 1}))
    rig.expect("cpu", 2, 4)
    report = rig.report()
    assert plugin.resource not in report.state.machine.device_index
    assert (report.pods[uid].devices, report.inexact) == ((), "")


def test_a4_a_held_device_that_turns_unhealthy_is_subtracted_once(rig):
    plugin = register(rig, Device("v0", (1,)), Device("v1", (1,)))
    expect(rig, plugin, {"node-1": (2, 2, 2)})
    rig.admit("holder", container(extra={plugin.resource: 1}))
    expect(rig, plugin, {"node-1": (2, 2, 1)})
    (held,) = rig.node.list_pods()[0].containers[0].devices[0].device_ids
    plugin.set_health(held, False)
    expect(rig, plugin, {"node-1": (2, 1, 1)})
    plugin.set_health(held, True)
    expect(rig, plugin, {"node-1": (2, 2, 1)})


def test_a11_a_device_in_two_zones_is_taken_from_both(rig):
    plugin = register(rig, Device("g0", (0, 1)))
    uid = rig.admit("holder", container(extra={plugin.resource: 1}))
    expect(rig, plugin, {"node-0": (1, 1, 0), "node-1": (1, 1, 0)})
    assert rig.report().pods[uid].devices == (Share(plugin.resource, 0b11, 1),)


def test_a_dead_plugins_devices_stay_listed_with_none_available(rig):
    """To scheduler-plugins, a resource that no zone lists is unconstrained."""
    plugin = register(rig, Device("d0", (0,)))
    expect(rig, plugin, {"node-0": (1, 1, 1)})
    plugin.stop()
    expect(rig, plugin, {"node-0": (1, 0, 0)})
    plugin.start()
    expect(rig, plugin, {"node-0": (1, 1, 1)})


def test_a_removed_device_leaves_the_capacity_and_an_unhealthy_one_stays(rig):
    plugin = register(rig, Device("d0", (0,)), Device("d1", (0,)), Device("d2", (1,)))
    expect(rig, plugin, {"node-0": (2, 2, 2), "node-1": (1, 1, 1)})
    plugin.set_devices(plugin.devices[:2])
    expect(rig, plugin, {"node-0": (2, 2, 2)})
    plugin.set_health("d0", False)
    expect(rig, plugin, {"node-0": (2, 1, 1)})


def test_a_device_that_fails_as_another_is_added_stays_in_the_capacity(rig):
    """For a moment the Node's capacity equals the healthy count, as if the device had been removed."""
    plugin = register(rig, Device("d0", (0,)))
    expect(rig, plugin, {"node-0": (1, 1, 1)})
    plugin.set_devices([Device("d0", (0,), healthy=False), Device("d1", (1,))])
    expect(rig, plugin, {"node-0": (1, 0, 0), "node-1": (1, 1, 1)})
