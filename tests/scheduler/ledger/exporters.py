"""NRTs as RTE and NFD write them: counts by zone, drawn from PodResources, which hides plain init containers."""

import msgspec

from numafit.bits import lowest
from numafit.demand import Role, demand_of
from numafit.kube.objects import PodSpec
from numafit.nrt import Report, encode
from numafit.nrt.fingerprint import digest
from numafit.zones import Holding, NodeState, Share
from tests.scheduler.rig import decoded

EXPORTERS = ("rte", "rte-all", "nfd", "no-fingerprint")


def exported(exporter, node, machine, listed):
    """`listed` has the manifest and the holding of each pod that the kubelet lists."""
    shown = [(manifest["metadata"], _shown(manifest, holding)) for manifest, holding in listed]
    state = NodeState.idle(machine)
    for _, holding in shown:
        state = state.charge(holding)  # as RTE does, it takes a block that spans zones from each of them
    nrt = msgspec.to_builtins(encode(node, Report(state)))
    for zone in nrt["zones"]:
        zone["resources"] = [r for r in zone["resources"] if r["name"] != "memory" or machine.policy.static_memory]

    names = [(meta["namespace"], meta["name"]) for meta, holding in shown if holding or exporter != "rte"]
    attributes = {}
    if exporter.startswith("rte"):
        del nrt["topologyPolicies"]
        attributes = {
            "topologyManagerPolicy": machine.policy.topology.value,
            "topologyManagerScope": machine.policy.scope.value,
            "nodeTopologyPodsFingerprint": digest(names),
            "nodeTopologyPodsFingerprintMethod": "with-exclusive-resources" if exporter == "rte" else "all",
        }
    elif exporter == "nfd" and names:
        attributes = {"nodeTopologyPodsFingerprint": digest(names)}
    return nrt | {"attributes": [{"name": name, "value": value} for name, value in attributes.items()]}


def koordinators(paper):
    """As koordlet writes it: everything is available, whatever runs, and it has no attributes."""
    nrt = exported("no-fingerprint", paper.name, paper.state.machine, [])
    marks = {"annotations": {"node.koordinator.sh/cpu-topology": "{}"}}
    return nrt | {"metadata": nrt["metadata"] | marks, "topologyPolicies": ["None"]}


def poll(rig, exporter, node="n1", also=()):
    """The exporter looks at one of the rig's paper nodes. `also` has further (manifest, holding) pairs."""
    paper = rig.nodes[node]
    running = (name for name in rig.pods if rig.node_of(name) == node and rig.info(name).phase == "Running")
    listed = [(rig.pods[name], paper.pods.get(rig.info(name).uid, Holding())) for name in running]
    rig.put_nrt(exported(exporter, node, paper.state.machine, [*listed, *also]))


def _shown(manifest, holding):
    """Exact for a pod whose init container lies in the zone of its other containers."""
    requests = [r for r in demand_of(decoded(manifest["spec"], PodSpec)).containers if r.role is not Role.INIT]
    devices = sum(count for request in requests for _, count in request.devices)
    shares = tuple(Share(s.resource, s.zones, min(s.amount, devices)) for s in holding.devices if devices)
    return Holding(lowest(holding.cpus, sum(request.cpus for request in requests)), holding.memory, shares)
