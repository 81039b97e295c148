"""Random pods. Many have few hard constraints, so that one rule seldom hides behind another."""

from testbed.api import Object

from .dice import GPU, HOSTNAME, NAMESPACE_LABELS, NAMESPACES, NIC, NODE_LABELS, POD_LABELS, ZONE, Dice

RUNTIME_CLASS = "heavy"
_TOPOLOGY_KEYS = [HOSTNAME, HOSTNAME, ZONE, ZONE, "rack"]
_REQUIRED, _PREFERRED = (f"{kind}DuringSchedulingIgnoredDuringExecution" for kind in ("required", "preferred"))


def taint(dice: Dice) -> Object:
    effect = dice.choice(["NoSchedule", "NoExecute", "PreferNoSchedule", "PreferNoSchedule"])
    return {"key": dice.choice(["team", "spot"]), "value": dice.choice(["x", "y", ""]), "effect": effect}


def pod(dice: Dice, name: str, node: str | None, volumes: list[Object], namespace: str) -> Object:
    often = 0.3 if node else dice.choice([0.2, 1.0])
    labels = dice.labels(POD_LABELS, 0.8)
    ports = [83, 82, *dice.sample([80, 81], 2)]
    containers = [_container(dice, f"app{n}", ports.pop()) for n in range(dice.choice([1, 1, 2]))]
    inits = [
        _container(dice, f"init{n}", ports.pop()) | {"restartPolicy": dice.rarely(0.5, "Always")}
        for n in range(dice.choice([0, 0, 0, 1, 2]))
    ]
    spec = {
        "nodeName": node,
        "containers": containers,
        "initContainers": inits,
        "runtimeClassName": dice.rarely(0.1, RUNTIME_CLASS),
        "resources": dice.maybe(0.08, lambda: _pod_level(dice, containers + inits)),
        "tolerations": dice.several(0.5, lambda: _toleration(dice)),
        "nodeSelector": dice.maybe(0.1 * often, lambda: dice.labels(NODE_LABELS, 0.3)),
        "affinity": {
            "nodeAffinity": dice.node_affinity(0.25 * often, 0.3),
            "podAffinity": _pod_affinity(dice, 0.25 * often, 0.2, bool(node)),
            "podAntiAffinity": _pod_affinity(dice, 0.3 * often, 0.2, bool(node)),
        },
        "topologySpreadConstraints": list(
            {
                (each["topologyKey"], each["whenUnsatisfiable"]): each
                for each in dice.several(0.4, lambda: _spread(dice)) + dice.several(0.1, lambda: _spread(dice))
            }.values()
        ),
        "volumes": volumes,
    }
    return {"metadata": {"name": name, "namespace": namespace, "labels": labels}, "spec": spec}


def resize_status(dice: Dice, manifest: Object) -> Object:
    """As if the spec had been changed from what the containers hold."""

    def status(container: Object) -> Object:
        held = {"requests": _requests(dice)}
        allocated = _requests(dice) if dice.chance(0.3) else held["requests"]
        return {"name": container["name"], "resources": dice.rarely(0.9, held), "allocatedResources": allocated}

    pending = {"type": "PodResizePending", "status": "True", "reason": dice.choice(["Infeasible", "Deferred"])}
    return {
        "phase": "Running",
        "conditions": dice.rarely(0.7, [pending]),
        "containerStatuses": [status(each) for each in manifest["spec"]["containers"]],
        "initContainerStatuses": [status(each) for each in manifest["spec"]["initContainers"]],
    }


def _requests(dice: Dice) -> Object:
    return {
        "cpu": dice.rarely(0.8, "0", "100m", "250m", "500m", "1", "2"),
        "memory": dice.rarely(0.8, "0", "256Mi", "1Gi", "1500M", "2Gi"),
    }


def _container(dice: Dice, name: str, port: int) -> Object:
    limits = {GPU: dice.rarely(0.06, "0", "1", "2"), NIC: dice.rarely(0.03, "1")}
    requests = _requests(dice) | {"ephemeral-storage": dice.rarely(0.1, "4Gi", "8Gi")}
    if dice.chance(0.04):
        limits["hugepages-2Mi"], requests["memory"] = "512Mi", "256Mi"
    host_port = {
        "containerPort": port,
        "hostPort": dice.rarely(0.9, port),
        "protocol": dice.rarely(0.2, "UDP"),
        "hostIP": dice.rarely(0.5, "0.0.0.0", "192.0.2.1", "192.0.2.2"),
    }
    resources = {"requests": requests, "limits": limits}
    return {
        "name": name,
        "image": "testbed.invalid/none:1",
        "resources": resources,
        "ports": dice.rarely(0.3, [host_port]),
    }


def _pod_level(dice: Dice, containers: list[Object]) -> Object:
    """It must cover the containers' requests, so those are made small."""
    for container in containers:
        container["resources"] = {"requests": {"cpu": dice.rarely(0.5, "100m"), "memory": dice.rarely(0.5, "64Mi")}}
    amounts = {"cpu": dice.rarely(0.8, "1", "3"), "memory": dice.rarely(0.8, "1Gi", "5Gi")}
    return {dice.choice(["requests", "requests", "limits"]): amounts}


def _toleration(dice: Dice) -> Object:
    if dice.chance(0.2):
        return {"key": dice.rarely(0.5, "node.kubernetes.io/unschedulable"), "operator": "Exists"}
    toleration = taint(dice) | ({"effect": None} if dice.chance(0.5) else {})
    return toleration | ({"operator": "Exists", "value": None} if dice.chance(0.5) else {})


def _selecting(dice: Dice, *key_fields: str) -> Object:
    """A key that takes its value from the pod may not also be in the selector."""
    if dice.chance(0.25):
        others = {key: values for key, values in POD_LABELS.items() if key != "rev"}
        return {"labelSelector": dice.selector(others), dice.choice(key_fields): ["rev"]}
    return {"labelSelector": dice.maybe(0.96, lambda: dice.selector(POD_LABELS))}


def _pod_affinity(dice: Dice, required: float, preferred: float, placed: bool) -> Object:
    def namespace_selector() -> Object:
        selector = dice.selector(NAMESPACE_LABELS)
        # kube-scheduler 1.34 takes a pending pod's selector to match every namespace if it matches one without labels.
        if "matchExpressions" in selector and not placed:
            selector["matchExpressions"].append({"key": "kubernetes.io/metadata.name", "operator": "Exists"})
        return selector

    def term() -> Object:
        return _selecting(dice, "matchLabelKeys", "mismatchLabelKeys") | {
            "topologyKey": dice.choice(_TOPOLOGY_KEYS),
            "namespaces": dice.maybe(0.25, lambda: dice.some(NAMESPACES)),
            "namespaceSelector": dice.maybe(0.3, namespace_selector),
        }

    return {
        _REQUIRED: dice.several(required, term),
        _PREFERRED: dice.several(preferred, lambda: {"weight": dice.randint(1, 100), "podAffinityTerm": term()}),
    }


def _spread(dice: Dice) -> Object:
    hard = dice.chance(0.6)
    return _selecting(dice, "matchLabelKeys") | {
        "topologyKey": dice.choice(_TOPOLOGY_KEYS),
        "maxSkew": dice.choice([1, 1, 1, 2, 3]),
        "whenUnsatisfiable": "DoNotSchedule" if hard else "ScheduleAnyway",
        "minDomains": dice.rarely(0.3 * hard, 1, 3, 4, 9),
        "nodeAffinityPolicy": dice.rarely(0.5, "Honor", "Ignore"),
        "nodeTaintsPolicy": dice.rarely(0.5, "Honor", "Ignore"),
    }
