"""The short text forms of the `numafit/` attributes. Each `format_` has its `parse_`, which raises ValueError."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from numafit.bits import MAX_ID, format_list, ids_of, lowest, mask_of, parse_list
from numafit.cache import sized_cache
from numafit.policy import Options
from numafit.quantity import format_binary, parse_whole
from numafit.resources import is_memory
from numafit.zones import Amount, Holding, Share

ZoneIds = tuple[int, ...]

MAX_AMOUNT = 1 << 62
MAX_ENTRIES = 8192  # sets of CPUs or pods in one attribute


def format_sets(masks: Iterable[int]) -> str:
    return ";".join(map(format_list, masks))


def parse_sets(text: str) -> tuple[int, ...]:
    return tuple(map(parse_list, _entries(text)))


def format_zones(zones: int, ids: ZoneIds) -> str:
    return format_list(mask_of(ids[zone] for zone in ids_of(zones)))


def parse_zones(text: str, ids: ZoneIds) -> int:
    named = list(ids_of(parse_list(text)))
    positions = {id_: position for position, id_ in enumerate(ids)}
    if not positions.keys() >= set(named):
        raise ValueError(f"there is no zone {text[:40]}")
    return mask_of(positions[id_] for id_ in named)


def format_cores(cores: Iterable[int]) -> str:
    """`0-15+16` stands for 16 cores, each a CPU of 0-15 and the CPU 16 above it."""
    firsts: dict[int, int] = {}
    for core in cores:
        first = lowest(core)
        firsts[core // first] = firsts.get(core // first, 0) | first
    return ";".join("+".join([format_list(cpus), *map(str, ids_of(pattern ^ 1))]) for pattern, cpus in firsts.items())


def parse_cores(text: str) -> tuple[int, ...]:
    cores, threads = [], 0
    for group in text.split(";"):
        firsts, _, offsets = group.partition("+")
        pattern = 1 | parse_list(offsets.replace("+", ","))
        starts = parse_list(firsts)
        threads += starts.bit_count() * pattern.bit_count()
        if threads > MAX_ID + 1:
            raise ValueError(f"the cores have more than {MAX_ID + 1} threads")
        cores += [pattern << first for first in ids_of(starts)]
    return tuple(sorted(cores, key=lowest))


def format_options(options: Options) -> str:
    return ",".join(f"{name}={value}" for name, value in options)


def parse_options(text: str) -> Options:
    pairs = (option.partition("=") for option in text.split(",") if option)
    return tuple(sorted((name.strip(), value.strip()) for name, _, value in pairs))


class Unlisted(Struct, frozen=True):
    """An amount that the standard fields of the zones cannot show, or were told not to."""

    resource: str
    zones: int
    amount: Amount


def format_unlisted(entries: Iterable[Unlisted], ids: ZoneIds) -> str:
    return ";".join(
        f"{e.resource}@{format_zones(e.zones, ids)}={e.amount.capacity}/{e.amount.allocatable}/{e.amount.available}"
        for e in entries
    )


def parse_unlisted(text: str, ids: ZoneIds) -> list[Unlisted]:
    entries = []
    for entry in filter(None, text.split(";")):
        resource, _, rest = entry.partition("@")
        zones, _, amounts = rest.partition("=")
        triple = list(map(_parse_amount, amounts.split("/")))
        if len(triple) != 3 or triple != sorted(triple, reverse=True):
            raise ValueError(f"{entry[:80]!r} does not end in capacity/allocatable/available")
        entries.append(Unlisted(resource, parse_zones(zones, ids), Amount(*triple)))
    return entries


def format_holdings(holdings: Mapping[str, Holding], resources: Sequence[str], ids: ZoneIds) -> str:
    """For each pod: its UID, its CPUs, and for each set of zones the amounts in the order of `resources`."""
    entries = []
    for uid, holding in sorted(holdings.items()):
        rows: dict[int, list[str]] = {}
        for share in holding.memory + holding.devices:
            row = rows.setdefault(share.zones, [""] * len(resources))
            row[resources.index(share.resource)] = format_binary(share.amount)
        words = (f"{format_zones(zones, ids)}={','.join(row).rstrip(',')}" for zones, row in sorted(rows.items()))
        entries.append(" ".join([uid, format_list(holding.cpus) or "-", *words]))
    return ";".join(entries)


def parse_holdings(text: str, resources: tuple[str, ...], ids: ZoneIds) -> dict[str, Holding]:
    entries = (entry.partition(" ") for entry in _entries(text) if entry)
    return {uid: _parse_holding(held, resources, ids) for uid, _, held in entries}


@sized_cache(1 << 21, lambda _holding, text, resources, ids: 64 + len(text) + 8 * len(resources) + len(ids))
def _parse_holding(text: str, resources: tuple[str, ...], ids: ZoneIds) -> Holding:
    cpus, *words = text.split(" ")
    shares = []
    for word in words:
        named, _, row = word.partition("=")
        zones, amounts = parse_zones(named, ids), row.split(",")
        if len(amounts) > len(resources):
            raise ValueError(f"{word[:40]!r} has more amounts than there are resources")
        shares += [Share(r, zones, _parse_amount(a)) for r, a in zip(resources, amounts, strict=False) if a]
    shares.sort()
    return Holding(
        0 if cpus == "-" else parse_list(cpus),
        tuple(share for share in shares if is_memory(share.resource)),
        tuple(share for share in shares if not is_memory(share.resource)),
    )


def _entries(text: str) -> list[str]:
    if text.count(";") >= MAX_ENTRIES:
        raise ValueError(f"{text[:40]!r} begins a list of more than {MAX_ENTRIES} entries")
    return text.split(";")


def _parse_amount(text: str) -> int:
    if (amount := parse_whole(text)) < 0:
        raise ValueError(f"{text} is negative")
    if amount > MAX_AMOUNT:
        raise ValueError(f"{text} is beyond any machine")
    return amount
