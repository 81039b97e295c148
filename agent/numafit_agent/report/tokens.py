"""The tokens that stand for a DRA driver's devices. docs/dra-tokens.md says how they steer the kubelet."""

from collections import Counter
from collections.abc import Container, Iterable

from numafit.kube.dra import Location
from numafit.nrt.wire import ZONE_PREFIX

RESOURCE_PREFIX = "tokens.numafit.io/"


def tokens_for(
    devices: Iterable[Location], zone_ids: Container[int], pci_buses: dict[str, int]
) -> dict[str, int | None]:
    """The zone of each token, by its id.

    Tokens are numbered within their zone and not named after devices, so those that pods hold outlast a renaming.
    """
    zones = (device.zone_by(pci_buses) for device in devices)
    counts = Counter(zone if zone is not None and zone in zone_ids else None for zone in zones)
    return {
        f"{'no-zone' if zone is None else f'{ZONE_PREFIX}{zone}'}-{number}": zone
        for zone, count in counts.items()
        for number in range(count)
    }
