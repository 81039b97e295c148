"""The uninstall of docs/install.md removes all of numafit, and nothing of the user's."""

from testbed.e2e.checks.placement import GANG, MEMBERS
from testbed.e2e.host import PATIENCE
from testbed.e2e.rig import MANIFESTS, Rig, container_id, eventually, expect

_KINDS = "namespaces,clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings"


def only_the_workloads_remain(rig: Rig) -> str:
    kubectl = rig.cluster.kubectl
    containers = [container_id(rig.wait_running(name)) for name in MEMBERS]

    kubectl("delete", "-k", MANIFESTS, f"--timeout={PATIENCE}s")
    kubectl("delete", "noderesourcetopologies", "--all")

    eventually(lambda: "numafit-" not in rig.guest.run("ps -e -o comm"), "both programs to end in the guest")
    left = [name for name in kubectl("get", _KINDS, "-o", "name").split() if "numafit" in name]
    expect("objects left behind", left, [])
    expect("the NRT", rig.nrt(), None)
    expect("the PodGroups", kubectl("get", "podgroups", "-o", "jsonpath={..metadata.name}"), GANG)
    expect("the gang's containers", [container_id(rig.wait_running(name)) for name in MEMBERS], containers)
    return "uninstalling leaves no object or process of numafit's, and the PodGroup and its running pods intact"
