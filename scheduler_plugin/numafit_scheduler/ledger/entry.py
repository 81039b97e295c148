"""One pod's stay on a node, as the ledger records it."""

from math import inf

from msgspec import Struct

from numafit_scheduler.pod import PodInfo


class Entry(Struct, gc=False):
    """The times are those at which the scheduler learned of each step."""

    pod: PodInfo
    bound_at: float  # infinite while it waits for its turn
    seen_bound_at: float = inf  # the watch showed it on the node
    due_at: float = inf  # it is terminating, and its grace period ends
    ended_at: float = inf  # it finished, or was deleted
    deleted_at: float = inf
    counted: bool = False  # by some report, if not by the last
    answered: bool = False  # its status shows that the kubelet has admitted or refused it

    @property
    def ended(self) -> bool:
        return self.ended_at < inf

    @property
    def deleted(self) -> bool:
        return self.deleted_at < inf
