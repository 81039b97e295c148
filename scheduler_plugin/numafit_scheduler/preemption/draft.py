"""A plan for a preemption while it is being made. It outlives any trial, so that the search can pause."""

from collections.abc import Iterable, Mapping, Sequence

from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.cache.trial import Trial
from numafit_scheduler.planning.planner import Planner
from numafit_scheduler.pod import PodInfo


class Draft:
    """A node is *staged* while the draft's victims are off it and the draft's pods are on it."""

    def __init__(self, planner: Planner) -> None:
        self.nominations: dict[PodInfo, NodeInfo] = {}  # in the order in which they are to be placed
        self.pods: dict[NodeInfo, list[PodInfo]] = {}
        self.victims: dict[NodeInfo, list[PodInfo]] = {}
        self.revisions: dict[NodeInfo, int] = {}  # of each node, when its part was last known to hold
        self.trial, self._placer_of = Trial(planner.cluster), planner.placer_of
        self._staged: set[NodeInfo] = set()

    def load(self, nominations: Mapping[PodInfo, NodeInfo], victims: Mapping[NodeInfo, Sequence[PodInfo]]) -> None:
        """Replaces the plan."""
        self.unstage()
        self.nominations, self.pods, self.revisions = dict(nominations), {}, {}
        self.victims = {node: list(pods) for node, pods in victims.items() if pods}
        for pod, node in nominations.items():
            self.pods.setdefault(node, []).append(pod)

    def add(self, pod: PodInfo, node: NodeInfo, victims: Sequence[PodInfo] = ()) -> None:
        self.stage([node])
        if victims:
            self.trial.remove_pods(node, victims)
            self.victims.setdefault(node, []).extend(victims)
        self._placer_of(pod).place(self.trial, pod, node)
        self.nominations[pod] = node
        self.pods.setdefault(node, []).append(pod)
        self.revisions.setdefault(node, node.revision)

    def drop(self, nodes: Iterable[NodeInfo]) -> None:
        self.unstage()
        for node in nodes:
            for pod in self.pods.pop(node, ()):
                del self.nominations[pod]
            self.victims.pop(node, None)
            self.revisions.pop(node, None)

    def stage(self, nodes: Iterable[NodeInfo]) -> None:
        for node in nodes:
            if node.exists and node not in self._staged:
                self._staged.add(node)
                self.trial.remove_pods(node, self.victims.get(node, ()))
                for pod in self.pods.get(node, ()):
                    self._placer_of(pod).place(self.trial, pod, node)

    def unstage(self) -> None:
        self.trial.undo_to(0)
        self._staged.clear()
