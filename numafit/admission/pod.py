"""Takes a pod through admission, container by container, following every pick that the kubelet might make."""

from functools import lru_cache
from itertools import product
from operator import add

from msgspec import Struct

from numafit.admission.ample import has_ample_room
from numafit.admission.cpus import CpuBook
from numafit.admission.devices import DeviceBook
from numafit.admission.first_fit import first_fit
from numafit.admission.hints import NO_HINT, Hint, merge
from numafit.admission.memory import MemoryBook
from numafit.admission.misfit import explain_misfit
from numafit.admission.verdict import Admitted, Outcome, Refused, Stop, Undecided, Verdict
from numafit.bits import union
from numafit.demand import Demand, Request
from numafit.policy import Option, Scope, TopologyPolicy
from numafit.zones import Holding, Machine, NodeState, Share, count_blocks, init_leftover

MAX_BRANCHES = 256


class _Books(Struct, frozen=True, gc=False):
    cpus: CpuBook
    memory: MemoryBook
    devices: tuple[DeviceBook, ...]


@lru_cache(16384)
def admit(state: NodeState, demand: Demand) -> Verdict:
    """What the kubelet's topology, CPU, memory and device managers would do. Node totals are not checked."""
    verdict = first_fit(state, demand) or follow_managers(state, demand)
    if state.machine.policy.unknown_options and state.machine.is_zoned(demand):
        return _with_caution(state, demand, verdict)
    return verdict


def _with_caution(state: NodeState, demand: Demand, verdict: Verdict) -> Verdict:
    """An unknown option may admit more, or less, or elsewhere. So only ample room counts, and no zone is ruled out."""
    if isinstance(verdict, Admitted) and has_ample_room(state, [demand]):
        return Admitted(verdict.outcomes, state.machine.all_zones, exhaustive=False)
    options = ", ".join(state.machine.policy.unknown_options)
    return Undecided(f"room is tight, and numafit does not know what the kubelet's option {options} does")


def follow_managers(state: NodeState, demand: Demand) -> Verdict:
    """The whole model, with no short cut."""
    machine = state.machine
    pools = zip(machine.devices, state.free_devices, strict=True)
    start = _Books(
        CpuBook(state.free_cpus),
        MemoryBook(state.free_memory, state.groups),
        tuple(DeviceBook(pool, free, (0,) * len(free)) for pool, free in pools),
    )
    try:
        pod_hint = _align(machine, start, demand, demand.pod) if machine.policy.scope is Scope.POD else None
    except Stop as stop:
        return stop.verdict

    branches = [start]
    stops: list[Refused | Undecided] = []
    for container in demand.containers:
        following: list[_Books] = []
        for books in branches:
            try:
                hint = pod_hint or _align(machine, books, demand, container)
                following += _allocate(machine, books, container, hint)
            except Stop as stop:
                stops.append(stop.verdict)
        branches = following if len(following) < 2 else list(dict.fromkeys(following))
        if len(branches) > MAX_BRANCHES:
            return Undecided("the kubelet can pick the pod's devices in too many ways")

    if not stops:
        return _admitted(state, branches)
    if undecided := next((stop for stop in stops if isinstance(stop, Undecided)), None):
        return undecided
    if branches:
        layout, options = machine.cpus, machine.policy.enabled
        knows_cpus = layout.real and not layout.is_uneven and Option.ALIGN_BY_CACHE not in options
        picks = "devices" if knows_cpus else "CPUs and devices"
        return Undecided(f"depending on which {picks} the kubelet picks, {stops[0].cause}")
    return stops[0]


def _align(machine: Machine, books: _Books, demand: Demand, request: Request) -> Hint:
    if machine.policy.topology is TopologyPolicy.NONE:
        return NO_HINT
    offers = books.cpus.offers(machine, request) + books.memory.offers(machine, request)
    for resource, need in request.devices:
        if (index := machine.device_index.get(resource)) is not None:
            offers.append(books.devices[index].offer(machine, need))
    if hint := merge(machine, offers):
        return hint
    raise Stop(explain_misfit(machine, demand, request, offers))


def _allocate(machine: Machine, books: _Books, request: Request, hint: Hint) -> list[_Books]:
    """In the kubelet's order, which decides the reason when more than one manager would refuse."""
    devices = [[book] for book in books.devices]
    for resource, need in request.devices:
        if (index := machine.device_index.get(resource)) is not None:
            devices[index] = books.devices[index].allocate(machine, request, need, hint)
    cpus = books.cpus.allocate(machine, request, hint)
    memory = books.memory.allocate(machine, request, hint)
    return [_Books(cpu_book, memory, pools) for cpu_book in cpus for pools in product(*devices)]


def _admitted(before: NodeState, branches: list[_Books]) -> Admitted:
    outcomes = [_outcome(before, books) for books in branches]
    devices = [book for books in branches for book in books.devices]
    zones = union(o.holding.zones(before.machine) | o.transient.zones(before.machine) for o in outcomes)
    return Admitted(
        tuple(outcomes if len(outcomes) == 1 else dict.fromkeys(outcomes)),
        zones | union(book.reach for book in devices),
        exhaustive=not any(book.sampled for book in devices),
    )


def _outcome(before: NodeState, books: _Books) -> Outcome:
    memory = books.memory
    devices = tuple(
        Share(book.pool.resource, zones, was - now)
        for book, free_before in zip(books.devices, before.free_devices, strict=True)
        for zones, was, now in zip(book.pool.classes, free_before, book.free, strict=True)
        if was > now
    )
    leftover = init_leftover(memory.reusable, memory.held)
    blocks = map(add, before.blocks, count_blocks(len(before.blocks), memory.held + leftover))
    free_devices = tuple(book.free for book in books.devices)
    return Outcome(
        NodeState(before.machine, books.cpus.free, memory.free, free_devices, memory.groups, tuple(blocks)),
        Holding(books.cpus.held, memory.held, devices),
        Holding(memory=leftover),
    )
