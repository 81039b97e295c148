"""Draws the result of `zones`: a row for each zone, or a page for each node that was named."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.console import RenderableType
from rich.text import Text

from numafit.resources import CPU, MEMORY, format_amount, is_memory
from numafit_kubectl.terminal import Table, Tone, amounts_text, bar, counted, plain, some_of, zones_text
from numafit_kubectl.zones.largest import Size
from numafit_kubectl.zones.survey import NodeZones, Room, Survey, Zone

_BLANK = Text()


def overview(result: Survey, wide: bool) -> Iterator[RenderableType]:
    nodes = [node for node in result.nodes if node.kubelet]
    if nodes:
        present = {r for node in nodes for zone in node.zones for r in zone.resources if wide or not is_memory(r)}
        resources = [CPU, MEMORY, *sorted(present - {CPU, MEMORY})]
        short = _short_names(resources)
        headers = ["NODE", "POLICY", "ZONE", *(f"FREE {short[r].upper()}" for r in resources), "LARGEST POD", "HELD BY"]
        rows = (row for node in nodes for row in _rows(node, short, wide))
        yield Table(headers, rows, optional=() if wide else ("HELD BY", "POLICY"))
    remarks: dict[str, list[str]] = {}
    for node in result.nodes:
        for remark in node.remarks:
            remarks.setdefault(remark, []).append(node.name)
    for remark, names in remarks.items():
        yield plain(f"{some_of(names, len(names) if wide else 5)}: {remark}", Tone.POOR)
    if not result.nodes:
        yield plain("No nodes found.")


def pages(result: Survey) -> Iterator[RenderableType]:
    for index, node in enumerate(result.nodes):
        yield from [_BLANK] * (index > 0)
        yield from _page(node)


def _rows(node: NodeZones, short: dict[str, str], wide: bool) -> Iterator[list[Text]]:
    assert node.kubelet
    policy = [plain(node.kubelet.policy), plain(f"{node.kubelet.scope} scope", Tone.QUIET)][: len(node.zones)]
    sizes = [plain(_size_text(size, short)) for size in node.largest_pods[: len(node.zones)]]
    largest = sizes or [plain("none", Tone.BAD)]
    for zone, setting, size in zip_longest(node.zones, policy, largest):
        name = plain(node.name, Tone.STRONG if zone is node.zones[0] else Tone.QUIET)
        gauges = [_gauge(resource, zone.resources.get(resource), 8 if resource == CPU else 4) for resource in short]
        yield [name, setting or _BLANK, plain(str(zone.id)), *gauges, size or _BLANK, _held_by(node, zone, wide)]


def _held_by(node: NodeZones, zone: Zone, wide: bool) -> Text:
    pods = list(dict.fromkeys(holder.pod for holder in node.holders if zone.id in holder.zones))
    return plain(", ".join(pods) if wide else some_of([pod.rpartition("/")[2] for pod in pods], 2))


def _page(node: NodeZones) -> Iterator[RenderableType]:
    yield plain(node.name, Tone.STRONG)
    yield from (plain(remark[0].upper() + remark[1:], Tone.POOR) for remark in node.remarks)
    if (kubelet := node.kubelet) is None:
        return
    managers = f"CPU manager {kubelet.cpu_manager}, memory manager {kubelet.memory_manager}"
    options = "".join(f", {name}={value}" for name, value in kubelet.options.items())
    yield plain(f"Policy: {kubelet.policy}, {kubelet.scope} scope, {managers}{options}")
    yield plain(f"Largest pod: {'; or '.join(map(amounts_text, node.largest_pods)) or 'none'}")
    yield _BLANK
    rooms = (
        [plain(str(zone.id)), plain(r), _gauge(r, room, 24), plain(format_amount(r, room.capacity))]
        for zone in node.zones
        for r, room in zone.resources.items()
    )
    yield Table(["ZONE", "RESOURCE", "FREE/ALLOCATABLE", "CAPACITY"], rooms)
    if node.holders:
        yield _BLANK
        holders = (
            list(map(plain, (h.pod, zones_text(h.zones), h.state, h.cpus or "-", amounts_text(h.resources) or "-")))
            for h in node.holders
        )
        yield Table(["POD", "ZONE", "STATE", "CPU IDS", "HOLDS"], holders)


def _gauge(resource: str, room: Room | None, width: int) -> Text:
    if room is None:
        return plain("-", Tone.QUIET)
    figures = f" {format_amount(resource, room.free)}/{format_amount(resource, room.allocatable)}"
    return bar(room.free, room.allocatable, width).append(figures, None if room.free else Tone.BAD)


def _size_text(size: Size, short: dict[str, str]) -> str:
    devices = (f"{amount} {short.get(r, r)}" for r, amount in size.items() if r not in (CPU, MEMORY))
    return ", ".join([counted(size[CPU], "CPU"), format_amount(MEMORY, size[MEMORY]), *devices])


def _short_names(resources: Sequence[str]) -> dict[str, str]:
    """Without the vendor, unless two vendors use one name."""
    tails = [resource.rpartition("/")[2] for resource in resources]
    return {r: tail if tails.count(tail) == 1 else r for r, tail in zip(resources, tails, strict=True)}
