"""The text form of `numafit/pci-buses`, such as `0=0000:00-03,0000:3a;1=0000:80-81`."""

import re
from collections.abc import Mapping

from numafit.cache import sized_cache
from numafit.nrt.compact import ZoneIds

MAX_BUSES = 8192  # as many as 32 full PCI domains have

_RANGE = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2})(?:-([0-9a-f]{2}))?")


def format_buses(zones: Mapping[str, int]) -> str:
    """Buses beyond the limit are left out, since a reader would refuse the whole NRT for them."""
    ranges: dict[int, list[tuple[str, int, int]]] = {}
    for bus, zone in sorted(zones.items())[:MAX_BUSES]:
        domain, _, digits = bus.partition(":")
        first = last = int(digits, 16)
        runs = ranges.setdefault(zone, [])
        if runs and (runs[-1][0], runs[-1][2]) == (domain, last - 1):
            first = runs.pop()[1]
        runs.append((domain, first, last))
    return ";".join(f"{zone}={','.join(_format_range(*run) for run in runs)}" for zone, runs in sorted(ranges.items()))


def _format_range(domain: str, first: int, last: int) -> str:
    return f"{domain}:{first:02x}" + (f"-{last:02x}" if last > first else "")


@sized_cache(1 << 18, lambda zones, _text, ids: 8 + len(zones) + len(ids))
def parse_buses(text: str, ids: ZoneIds) -> dict[str, int]:
    """Raises ValueError. Like nodes share the result, so it must not be changed."""
    known = {str(id_): id_ for id_ in ids}
    zones: dict[str, int] = {}
    for entry in text.split(";", MAX_BUSES) if text else ():
        zone, _, ranges = entry.partition("=")
        if zone not in known:
            raise ValueError(f"there is no zone {zone[:40]}")
        for part in ranges.split(",", MAX_BUSES):
            for bus in _parse_range(part):
                if bus in zones:
                    raise ValueError(f"the PCI bus {bus} is listed twice")
                zones[bus] = known[zone]
            if len(zones) > MAX_BUSES:
                raise ValueError(f"it has more than {MAX_BUSES} PCI buses")
    return zones


def _parse_range(text: str) -> list[str]:
    match = _RANGE.fullmatch(text)
    if not match or (first := int(match[2], 16)) > (last := int(match[3] or match[2], 16)):
        raise ValueError(f"{text[:40]!r} is not a range of PCI buses, such as 0000:3a-3c")
    return [f"{match[1]}:{number:02x}" for number in range(first, last + 1)]
