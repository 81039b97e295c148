"""Picks devices for some claims on one node, by a bounded search. It is pure, and knows nothing of zones."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence

from msgspec import Struct

from numafit_scheduler.cache.devices.records import Constraint, Device, Option, Value

MAX_DEVICES = 32  # in one claim, as the API server has it
MAX_STEPS = 5000


class Candidates(Struct, frozen=True, eq=False, gc=False):
    """The devices from which an option may be met. One that asks for all of them needs `count` too."""

    option: Option
    count: int
    devices: Sequence[Device]


class Request(Struct, frozen=True, gc=False):
    claim: int  # its position among the pod's
    constraints: Sequence[Constraint]
    alternatives: Sequence[Candidates]


class Pick(Struct, frozen=True, gc=False):
    claim: int
    candidates: Candidates
    devices: tuple[Device, ...]


class TooManySteps(Exception):
    pass


_Agreed = dict[tuple[int, Constraint], Value]  # the value on which the devices under each constraint have settled


class Allocator:
    """One budget of steps covers all its searches."""

    def __init__(self) -> None:
        self._steps = 0

    def allocate(
        self, requests: Sequence[Request], allows: Callable[[Device], bool] | None = None
    ) -> list[Pick] | None:
        """Earlier alternatives come first, as in kube-scheduler. It returns one pick for each request."""
        self._requests, self._allows = requests, allows
        self._attributes = sorted({each.attribute for request in requests for each in request.constraints})
        self._suits: dict[Device, list[Candidates]] = {}
        for candidates in (each for request in requests for each in request.alternatives):
            for device in candidates.devices:
                self._suits.setdefault(device, []).append(candidates)
        least = sum(min(0 if c.option.admin_access else c.count for c in request.alternatives) for request in requests)
        return self._extend([], {}) if least <= sum(map(allows or bool, self._suits)) else None

    def _extend(self, picks: list[Pick], agreed: _Agreed) -> list[Pick] | None:
        if len(picks) == len(self._requests):
            return picks
        request = self._requests[len(picks)]
        in_claim = [device for pick in picks if pick.claim == request.claim for device in pick.devices]
        for candidates in request.alternatives:
            if len(in_claim) + candidates.count > MAX_DEVICES:
                continue
            # Admin access may take a device that another claim has.
            taken = set(in_claim if candidates.option.admin_access else (d for pick in picks for d in pick.devices))
            devices = [d for d in candidates.devices if d not in taken and (self._allows is None or self._allows(d))]
            keys = [(request.claim, each) for each in request.constraints if each.covers(candidates.option)]
            for chosen, now in self._choices(self._by_root(devices, picks), candidates.count, keys, agreed, picks):
                if found := self._extend([*picks, Pick(request.claim, candidates, chosen)], now):
                    return found
        return None

    def _choices(
        self, devices: list[Device], count: int, keys: list[tuple[int, Constraint]], agreed: _Agreed, picks: list[Pick]
    ) -> Iterator[tuple[tuple[Device, ...], _Agreed]]:
        """Each set of that many which keeps the constraints. Of devices that no request tells apart, one is tried."""
        if not count:
            yield (), agreed
            return
        for key in keys:
            attribute = key[1].attribute
            devices = [d for d in devices if (v := _scalar(d, attribute)) is not None and agreed.get(key, v) == v]
        tried: set[Hashable] = set()
        for index, device in enumerate(devices[: max(0, len(devices) - count + 1)]):
            if (likeness := self._likeness(device, picks)) not in tried:
                tried.add(likeness)
                self._spend(1 + len(devices) // 32)
                now = agreed | {key: device.attributes[key[1].attribute] for key in keys}
                for rest, after in self._choices(devices[index + 1 :], count - 1, keys, now, picks):
                    yield (device, *rest), after

    def _likeness(self, device: Device, picks: list[Pick]) -> Hashable:
        values = map(device.attributes.get, self._attributes)
        return *self._suits[device], *values, *(device in pick.devices for pick in picks)

    def _by_root(self, devices: list[Device], picks: list[Pick]) -> list[Device]:
        """First those that have a partner from another request on their PCIe root, as a GPU and its network card."""
        if len(self._requests) == 1:
            return devices
        later = (d for request in self._requests[len(picks) + 1 :] for d in request.alternatives[0].devices)
        others = [d for pick in picks for d in pick.devices] or set(later).difference(devices)
        partners, seen = Counter(d.location.root for d in others if d.location.root), Counter[str]()
        order = {}
        for device in devices:
            seen[root := device.location.root] += 1
            order[device] = seen[root] > partners[root], not partners[root]
        return sorted(devices, key=order.__getitem__)

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise TooManySteps


def _scalar(device: Device, attribute: str) -> Value | None:
    """numafit does not evaluate a constraint on a list, so such a device does not meet it."""
    value = device.attributes.get(attribute)
    return None if value is None or isinstance(value[1], tuple) else value
