"""The CPU manager's static policy."""

from collections.abc import Callable

from msgspec import Struct

from numafit.admission.cpu_order import pick
from numafit.admission.hints import Hint, Offer, narrowest
from numafit.admission.verdict import Reason, Refused, Stop
from numafit.bits import lowest, union
from numafit.demand import Request, Role
from numafit.policy import Option
from numafit.resources import CPU
from numafit.zones import CpuLayout, Machine


class CpuBook(Struct, frozen=True, gc=False):
    """The CPUs part-way through one pod's admission."""

    free: int
    reusable: int = 0  # held by the pod's plain init containers, and not yet passed on

    def offers(self, machine: Machine, request: Request) -> list[Offer]:
        if not (request.cpus and machine.policy.static_cpus):
            return []
        layout, need = machine.cpus, request.cpus
        candidates = self.free | self.reusable
        tied_to = layout.zones_of(self.reusable) if self.reusable else 0
        with_cpus = layout.zones_of(-1)
        width = narrowest(map(int.bit_count, layout.zones), need, otherwise=with_cpus.bit_count())

        def room(mask: int) -> int:
            return (layout.cpus_in(mask) & candidates).bit_count()

        def accepts(mask: int) -> bool:
            return mask & tied_to == tied_to and mask & with_cpus == mask and room(mask) >= need

        by_socket = _fewest_sockets(layout, width) if Option.ALIGN_BY_SOCKET in machine.policy.enabled else None
        return [Offer(CPU, need, width, accepts, room, tied_to, by_socket)]

    def allocate(self, machine: Machine, request: Request, hint: Hint) -> list["CpuBook"]:
        if not (request.cpus and machine.policy.static_cpus):
            return [self]
        layout, options, need = machine.cpus, machine.policy.enabled, request.cpus
        if Option.FULL_CORES in options:
            self._check_whole_cores(layout, request)
        candidates = self.free | self.reusable
        if candidates.bit_count() < need:
            detail = f"needs {need} CPUs, {candidates.bit_count()} free"
            raise Stop(Refused(Reason.UNEXPECTED, f"too few CPUs are free for {request}", detail, request.name, (CPU,)))
        aligned = layout.cpus_in(hint.zones)
        if Option.ALIGN_BY_SOCKET in options:
            aligned = union(socket for socket in layout.sockets if socket & aligned)
        aligned &= candidates
        cpus = pick(layout, options, aligned, min(need, aligned.bit_count()))
        if shortfall := need - cpus.bit_count():
            cpus |= pick(layout, options, candidates & ~cpus, shortfall)
        picks = [cpus] if layout.real or not self.reusable else self._extremes_of_reuse(layout, cpus)
        is_init = request.role is Role.INIT
        return [
            CpuBook(self.free & ~cpus, self.reusable | cpus if is_init else self.reusable & ~cpus) for cpus in picks
        ]

    def _check_whole_cores(self, layout: CpuLayout, request: Request) -> None:
        # The kubelet counts over the whole node here, and leaves out the reusable CPUs.
        whole = (self.free & union(core for core in layout.cores if core & layout.allocatable == core)).bit_count()
        if request.cpus % layout.threads_per_core:
            detail = f"asks for {request.cpus} CPUs, and a core has {layout.threads_per_core}"
        elif request.cpus > whole:
            detail = f"needs {request.cpus} CPUs, {whole} free on whole cores"
        else:
            return
        raise Stop(Refused(Reason.SMT, f"{request} cannot get whole cores", detail, request.name, (CPU,)))

    def _extremes_of_reuse(self, layout: CpuLayout, cpus: int) -> list[int]:
        """With made-up ids only the count per zone is known: the init container's CPUs may come first or last."""
        picks = []
        for first, then in ((self.reusable, self.free), (self.free, self.reusable)):
            picked = 0
            for zone in layout.zones:
                count = (cpus & zone).bit_count()
                favoured = lowest(first & zone, count)
                picked |= favoured | lowest(then & zone, count - favoured.bit_count())
            picks.append(picked)
        return picks


def _fewest_sockets(layout: CpuLayout, width: int) -> Callable[[int], bool] | None:
    zones_per_socket = layout.zones_of(-1).bit_count() // max(1, len(layout.sockets))
    if not zones_per_socket:
        return None
    fewest = -(-width // zones_per_socket)
    return lambda mask: sum(bool(socket & layout.cpus_in(mask)) for socket in layout.sockets) == fewest
