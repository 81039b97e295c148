"""Why a pod has no place: each objection, the nodes that it applies to, and the message made from them."""

from math import inf

from msgspec import Struct

from numafit_scheduler.framework.rule import Objection, Rule, Why
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.numa.topology import Topology

MAX_CAUSES = 6  # in one message

_PRECEDENCE = list(Why)


class Rejection(Struct, frozen=True):
    rule: Rule
    objection: Objection
    slots: int  # a bit for each node
    timed_out: bool = False  # the pod waited for these nodes, and they gave no answer in time


class Diagnosis(Struct, frozen=True):
    pod: PodInfo
    node_count: int
    rejections: tuple[Rejection, ...]
    until: float = inf  # when the last wait for a node is over

    @property
    def why(self) -> Why:
        return max((r.objection.why for r in self.rejections), key=_PRECEDENCE.index, default=Why.NO_ROOM)

    @property
    def blocked_by_zones(self) -> bool:
        """Whether kube-scheduler would bind it, in which case an autoscaler adds no node for it."""
        return any(isinstance(r.rule, Topology) and r.objection.why is Why.NO_ROOM for r in self.rejections)

    def __str__(self) -> str:
        if self.why is Why.UNSUPPORTED:
            return next(str(r.objection) for r in self.rejections if r.objection.why is Why.UNSUPPORTED)
        if not self.node_count:
            return "the cluster has no nodes"
        # The rules that come last are those of the nodes that came closest.
        causes = [f"on {r.slots.bit_count()}, {r.objection}" for r in reversed(self.rejections)]
        if len(causes) > MAX_CAUSES:
            causes[MAX_CAUSES - 1 :] = [f"and {len(causes) - MAX_CAUSES + 1} more causes"]
        return f"0/{self.node_count} nodes fit: {'; '.join(causes)}"
