"""A burst in which every pod has a ResourceClaim, on nodes of eight DRA devices."""

import msgspec

from numafit.kube.client import MERGE_PATCH, collection_path, object_path
from numafit.kube.dra import DEVICE_CLASSES_PATH, RESOURCE_CLAIMS_PATH, SLICES_PATH
from testbed.api import Object
from testbed.claims import DRIVER, claiming, device_class, exactly, gpus, resource_claim, resource_slice

from .stage import Stage, each
from .workloads import MEASURED, guaranteed

_SIZES = ((4, 1), (6, 1), (8, 2), (2, 1))  # CPUs and devices
_SELECTOR = f'device.attributes["{DRIVER}"].model == "large"'


def pods(count: int) -> list[Object]:
    return [claiming(guaranteed(f"p{n}", _SIZES[n % len(_SIZES)][0], 4096), f"p{n}") for n in range(count)]


async def publish(stage: Stage) -> None:
    """No two devices are alike, since each has a serial number."""

    async def put(node: str) -> None:
        devices = gpus(4, 4)
        for name, attributes in devices.items():
            attributes |= {"model": {"string": "large"}, "serial": {"string": f"{node}-{name}"}}
        await stage.api.request("POST", SLICES_PATH, resource_slice(node, devices))

    await stage.api.request("POST", DEVICE_CLASSES_PATH, device_class())
    await each(stage.nodes, put)


async def withdraw(stage: Stage) -> None:
    await stage.api.request("DELETE", SLICES_PATH)


async def create(stage: Stage, count: int) -> None:
    async def put(number: int) -> None:
        request = exactly(_SIZES[number % len(_SIZES)][1], where=[_SELECTOR])
        claim = resource_claim(f"p{number}", request, namespace=MEASURED)
        await stage.api.request("POST", collection_path(RESOURCE_CLAIMS_PATH, MEASURED), claim)

    await each(range(count), put)


async def delete(stage: Stage) -> None:
    """No controller runs here to remove their finalizers."""

    async def remove(claim: Object) -> None:
        path = object_path(RESOURCE_CLAIMS_PATH, claim["metadata"]["name"], MEASURED)
        await stage.api.request("PATCH", path, {"metadata": {"finalizers": None}}, content_type=MERGE_PATCH)
        await stage.api.request("DELETE", path)

    await each(msgspec.json.decode(await stage.api.request("GET", RESOURCE_CLAIMS_PATH))["items"], remove)
