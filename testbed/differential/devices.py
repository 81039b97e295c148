"""Random DRA devices, classes and claims. Two drivers have devices on each node, and a third on the network."""

from collections.abc import Iterator, Sequence

from testbed.api import Object
from testbed.claims import device_class, exactly, first_available, resource_claim, resource_slice, selectors

from .dice import NODE_LABELS, Dice

GPUS, NICS, FABRIC = "gpu.example.com", "nic.example.com", "fabric.example.com"
ROOT = "resource.kubernetes.io/pcieRoot"

_OWN, _SIZE = f'device.attributes["{GPUS}"]', f'device.capacity["{GPUS}"].memory'
_OF_GPUS = (
    f'{_OWN}.model == "large"',
    f'{_OWN}.model in ["small", "medium"]',
    f'{_OWN}.model.matches("^(s|l)") && !{_OWN}.virtual',
    f"cel.bind(gpu, {_OWN}, gpu.index % 2 == 0 || gpu.index > 4)",
    f'{_SIZE}.compareTo(quantity("40Gi")) >= 0',
    f'{_SIZE}.add(quantity("512Mi")).isLessThan(quantity("41G"))',
    f'{_SIZE} == quantity("81920Mi") || {_SIZE}.asInteger() < 17000000000',
    f'{_OWN}.firmware.isGreaterThan(semver("1.9.0"))',
    f"{_OWN}.firmware.major() == 2 || {_OWN}.firmware.compareTo(semver('1.10.0-rc.1')) <= 0",
    f'has({_OWN}.tier) && {_OWN}.tier.upperAscii() == "GOLD"',
    f'{_OWN}.?tier.orValue("none") != "gold"',
    f'{_OWN}.exists(name, name == "tier")',
)
_OF_ANY = (
    f'"{GPUS}" in device.attributes && {_OWN}.index < 3',
    'size(device.attributes["unknown.example.com"]) == 0',
    '!has(device.attributes["resource.kubernetes.io"].pcieRoot) || device.driver.startsWith("nic")',
)
_FAILING = f'{_OWN}.tier == "gold"'  # on the nodes whose devices have no tier


def classes() -> Iterator[Object]:
    yield from map(device_class, (GPUS, NICS, FABRIC))
    yield device_class("any", selectors=[])
    yield device_class("large", selectors=selectors(f'device.driver == "{GPUS}"', _OF_GPUS[4]))


def slices(dice: Dice, nodes: Sequence[str]) -> Iterator[Object]:
    for node in nodes:
        if dice.chance(0.85):
            yield from _gpu_pool(dice, node)
        if dice.chance(0.6):
            yield resource_slice(node, {f"nic-{n}": _on_a_root(dice) for n in range(dice.randint(1, 3))}, NICS)
    for index in range(dice.randint(0, 2)):
        in_some = {"nodeSelectorTerms": [{"matchExpressions": [dice.expression(NODE_LABELS)]}]}
        reach = {"allNodes": True} if dice.chance(0.3) else {"nodeSelector": in_some}
        links: dict[str, Object] = {f"link-{n}": {} for n in range(dice.randint(1, 3))}
        yield resource_slice(f"fabric{index}", links, FABRIC, nodeName=None, **reach)


def allocation(dice: Dice, published: Object) -> Object:
    """The status of a claim that has some of this slice's devices."""
    spec, has_admin_access = published["spec"], dice.rarely(0.15, True)
    where = {"driver": spec["driver"], "pool": spec["pool"]["name"], "adminAccess": has_admin_access}
    names = dice.sample([each["name"] for each in spec["devices"]], dice.randint(1, min(2, len(spec["devices"]))))
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [spec.get("nodeName")]}]}
    selector = {"nodeSelectorTerms": [on_node]} if spec.get("nodeName") else spec.get("nodeSelector")
    results = [{"request": "gpus", "device": name, **where} for name in names]
    return {"allocation": {"devices": {"results": results}, "nodeSelector": selector}}


def claim(dice: Dice, name: str, namespace: str, is_alone: bool) -> Object:
    """kube-scheduler meets a failing selector in an order of its own, unless the pod has only that one request."""
    if is_alone and dice.chance(0.1):
        return resource_claim(name, exactly(dice.randint(1, 2), where=[_FAILING]), namespace=namespace)
    requests = [_request(dice, f"r{index}") for index in range(dice.choice([1, 1, 1, 2, 2, 3]))]
    # It also ends the whole attempt if a request for all devices breaks a constraint on any node.
    counted = [each for each in requests if each.get("exactly", {}).get("allocationMode") != "All"]
    names = [each["name"] for each in counted]
    names += [f"{each['name']}/{option['name']}" for each in counted for option in each.get("firstAvailable", ())]

    def constraint() -> Object:
        listed = None if len(counted) == len(requests) and dice.chance(0.5) else dice.some(names)
        return {"matchAttribute": dice.choice([ROOT, ROOT, f"{GPUS}/model", f"{GPUS}/firmware"]), "requests": listed}

    return resource_claim(name, *requests, namespace=namespace, constraints=dice.several(0.4 * bool(names), constraint))


def _request(dice: Dice, name: str) -> Object:
    if dice.chance(0.25):
        return first_available(name, *(_exact(dice, f"o{n}", dice.randint(1, 4)) for n in range(dice.randint(1, 3))))
    request = _exact(dice, name, None if dice.chance(0.12) else dice.choice([1, 1, 1, 2, 2, 3]))
    request["exactly"]["adminAccess"] = dice.rarely(0.12, True)
    return request


def _exact(dice: Dice, name: str, count: int | None) -> Object:
    of = dice.choices([GPUS, "large", NICS, FABRIC, "any", "absent"], [50, 10, 15, 8, 16, 1])[0]
    where = dice.several(0.5, lambda: dice.choice(_OF_GPUS if of in (GPUS, "large") else _OF_ANY))
    return exactly(count, name, of, where)


def _gpu_pool(dice: Dice, node: str) -> Iterator[Object]:
    """In one slice or two, and now and then with a slice of an older generation."""
    tier, parts = dice.rarely(0.8, "gold", "silver"), dice.choice([1, 1, 2])
    for part in range(parts + dice.chance(0.3)):
        pool = {"name": node, "generation": 2 if part < parts else 1, "resourceSliceCount": parts}
        published: Object = resource_slice(node, {}, pool=pool) | {"metadata": {"name": f"{node}-gpus-{part}"}}
        published["spec"]["devices"] = [_gpu(dice, 4 * part + n, tier) for n in range(dice.randint(1, 4))]
        yield published


def _gpu(dice: Dice, index: int, tier: str | None) -> Object:
    attributes = {
        "model": {"string": dice.choice(["small", "medium", "large"])},
        f"{GPUS}/index": {"int": index},
        "virtual": {"bool": dice.chance(0.2)},
        "firmware": {"version": dice.choice(["1.9.0", "1.10.0-rc.1", "1.10.0", "2.0.0"])},
        "tier": tier and {"string": tier},
    }
    capacity = {"memory": {"value": dice.choice(["16G", "40G", "40Gi", "80Gi"])}}
    return {"name": f"gpu-{index}", "attributes": attributes | _on_a_root(dice), "capacity": capacity}


def _on_a_root(dice: Dice) -> Object:
    return {ROOT: {"string": dice.choice(["pci0000:10", "pci0000:80"])}} if dice.chance(0.9) else {}
