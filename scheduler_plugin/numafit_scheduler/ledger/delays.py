"""Times what a node has left unanswered, so that nothing waits for it for ever."""

from collections.abc import Collection, Iterable
from math import inf

from numafit_scheduler.ledger.entry import Entry

STALL_SECONDS = 60.0  # for a kubelet to admit or refuse a pod; it normally takes milliseconds
LINGER_SECONDS = 30.0  # for a pod to go once its grace period is over, and for an init container to give memory back


class Delays:
    def __init__(self) -> None:
        self.oldest = inf  # when the longest-standing reason for the node to be unsettled arose
        self.unanswered_since = inf  # when the first pod was bound that the kubelet has neither admitted nor refused
        self.stalled = False  # the kubelet admits nothing
        self.stuck_pods: frozenset[str] = frozenset()  # by UID: they are terminating, and should have gone by now
        self.stuck_releases: frozenset[str] = frozenset()  # by UID: what they may hold is not about to come free
        self._since: dict[str, float] = {}
        self._answered_through = -inf

    def note_answer(self, entry: Entry) -> None:
        """The kubelet goes in bind order, so an earlier pod that it has passed over is no sign of a stall."""
        if entry.seen_bound_at < inf:
            self._answered_through = max(self._answered_through, entry.seen_bound_at)

    def review(
        self, entries: dict[str, Entry], flights: Collection[Entry], releases: Iterable[str], now: float
    ) -> float:
        """`releases` has a key for each thing that is maybe held. Returns when time alone will change the result."""
        self._since = {key: self._since.get(key, now) for key in releases}
        self.oldest = min((*self._since.values(), *(min(e.bound_at, now) for e in flights)), default=inf)

        unanswered = (e.seen_bound_at for e in flights if _awaits_answer(e))
        self.unanswered_since = min((time for time in unanswered if time >= self._answered_through), default=inf)
        stalls_at = self.unanswered_since + STALL_SECONDS
        leaving = {uid: e.due_at + LINGER_SECONDS for uid, e in entries.items() if e.due_at < inf and not e.ended}
        held = {key: leaving.get(key, since + LINGER_SECONDS) for key, since in self._since.items()}
        self.stalled = stalls_at <= now
        self.stuck_pods = frozenset(uid for uid, time in leaving.items() if time <= now)
        self.stuck_releases = frozenset(key for key, time in held.items() if time <= now)
        return min((time for time in (stalls_at, *leaving.values(), *held.values()) if time > now), default=inf)


def _awaits_answer(entry: Entry) -> bool:
    """A mirror pod is not sent to the kubelet."""
    return not (entry.answered or entry.ended) and entry.pod.uid == entry.pod.kubelet_uid
