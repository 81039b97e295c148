"""Keeps pods off a node for a while after its kubelet has refused one like them against the prediction."""

from math import inf

from msgspec import Struct

from numafit.demand import Demand

FIRST_SECONDS = 10.0
LONGEST_SECONDS = 600.0


class _Ban(Struct, gc=False):
    seconds: float
    until: float
    in_force: bool = True


class Bans:
    """The cause may pass unseen, as when a device plugin restarts. Each try costs a pod, so the pauses double."""

    def __init__(self) -> None:
        self._bans: dict[Demand, _Ban] = {}
        self.version = 0  # changes whenever a ban starts or ends

    def __bool__(self) -> bool:
        return bool(self._bans) and any(ban.in_force for ban in self._bans.values())

    def __contains__(self, demand: Demand) -> bool:
        return demand in self._bans and self._bans[demand].in_force

    def add(self, demand: Demand, now: float) -> None:
        """Pods that were bound together and are refused together count once."""
        if demand not in self:
            last = self._bans.get(demand)
            seconds = min(2 * last.seconds, LONGEST_SECONDS) if last else FIRST_SECONDS
            self._bans[demand] = _Ban(seconds, now + seconds)
            self.version += 1

    def clear(self) -> None:
        self.version += bool(self._bans)
        self._bans.clear()

    def review(self, now: float) -> float:
        """Ends the bans whose time is up, and later forgets them. Returns when there will be more to do."""
        deadline = inf
        for demand, ban in list(self._bans.items()):
            if ban.in_force and ban.until <= now:
                ban.in_force, ban.until = False, now + LONGEST_SECONDS
                self.version += 1
            if ban.until <= now:
                del self._bans[demand]
            else:
                deadline = min(deadline, ban.until)
        return deadline
