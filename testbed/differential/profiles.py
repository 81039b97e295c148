"""A random profile, in the words that both schedulers read."""

from testbed.api import Object

from .dice import GPU, HOSTNAME, NIC, ZONE, Dice, without_nulls

SCORES = (
    *("TaintToleration", "NodeAffinity", "PodTopologySpread", "InterPodAffinity"),
    *("NodeResourcesFit", "NodeResourcesBalancedAllocation"),
)
FILTERS = (
    *("NodeUnschedulable", "TaintToleration", "NodeAffinity", "NodePorts", "NodeResourcesFit", "PodTopologySpread"),
    *("InterPodAffinity", "VolumeBinding", "VolumeZone", "VolumeRestrictions", "NodeVolumeLimits"),
    "DynamicResources",
)


def profile(dice: Dice) -> Object:
    # The other volume rules rely on VolumeBinding to hold a pod whose claim is missing.
    # Without DynamicResources numafit holds a pod that has claims, where kube-scheduler binds it to no purpose.
    disabled = dice.rarely(0.25, *(name for name in FILTERS if name not in ("VolumeBinding", "DynamicResources")))
    weighted = dice.rarely(0.3, *(name for name in SCORES if name != disabled))
    args = {
        "NodeResourcesFit": dice.maybe(0.5, lambda: _fit(dice)),
        "NodeResourcesBalancedAllocation": dice.rarely(0.3, {"resources": _resources(dice, 1)}),
        "NodeAffinity": dice.rarely(0.2, {"addedAffinity": dice.node_affinity(0.6, 0.6)}),
        "InterPodAffinity": dice.rarely(
            0.4,
            {"hardPodAffinityWeight": dice.choice([0, 50]), "ignorePreferredTermsOfExistingPods": dice.chance(0.5)},
        ),
        "PodTopologySpread": dice.rarely(0.3, {"defaultingType": "List", "defaultConstraints": _spreads(dice)}),
    }
    plugins = {
        "multiPoint": {"disabled": [{"name": disabled}] if disabled else []},
        "score": {"enabled": [{"name": weighted, "weight": dice.randint(1, 9)}] if weighted else []},
    }
    config = [{"name": name, "args": each} for name, each in args.items() if each]
    result: Object = without_nulls({"schedulerName": "default-scheduler", "plugins": plugins, "pluginConfig": config})
    return result


def _resources(dice: Dice, heaviest: int) -> list[Object]:
    names = ["cpu", "memory", *(name for name in (GPU, "ephemeral-storage") if dice.chance(0.5))]
    return [{"name": name, "weight": dice.randint(1, heaviest)} for name in names]


def _fit(dice: Dice) -> Object:
    kind = dice.choice(["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"])
    shape = [{"utilization": at, "score": dice.randint(0, 10)} for at in (0, dice.randint(20, 80), 100)]
    ratio = {"shape": shape} if kind == "RequestedToCapacityRatio" else None
    return {
        "scoringStrategy": {"type": kind, "resources": _resources(dice, 5), "requestedToCapacityRatio": ratio},
        "ignoredResources": dice.rarely(0.4, [NIC, "cpu"]),
        "ignoredResourceGroups": dice.rarely(0.4, ["example.com"]),
    }


def _spreads(dice: Dice) -> list[Object]:
    return [
        {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": dice.choice(["DoNotSchedule", "ScheduleAnyway"])}
        for key in (ZONE, HOSTNAME)
        if dice.chance(0.7)
    ]
