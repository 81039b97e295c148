"""PodDisruptionBudgets."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import field

from numafit.kube.objects import Fields, LabelSelector, Object
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.state.cluster import ClusterState
from numafit_scheduler.state.index import Feed, Index
from numafit_scheduler.state.selection import requirements_of, satisfies

BUDGETS_PATH = "/apis/policy/v1/poddisruptionbudgets"


class _Spec(Fields, frozen=True):
    selector: LabelSelector | None = None


class _Status(Fields, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] = {}  # whose eviction the budget has counted already


class PodDisruptionBudget(Object, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = field(default_factory=_Status)


class Budgets(Index):
    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        self._by_namespace: dict[str, dict[str, PodDisruptionBudget]] = {}

    def feeds(self) -> Iterator[Feed]:
        yield Feed(BUDGETS_PATH, PodDisruptionBudget, self.put, self._drop)

    def put(self, budget: PodDisruptionBudget) -> None:
        self._by_namespace.setdefault(budget.metadata.namespace, {})[budget.metadata.name] = budget

    def _drop(self, key: str) -> None:
        namespace, _, name = key.partition("/")
        self._by_namespace.get(namespace, {}).pop(name, None)

    def violated_by(self, pods: Iterable[PodInfo]) -> set[PodInfo]:
        """Those that a budget has no room for, if the pods are evicted in this order."""
        spent: Counter[str] = Counter()
        violating = set()
        for pod in pods if self._by_namespace else ():
            for budget in self._by_namespace.get(pod.namespace, {}).values():
                if _covers(budget, pod):
                    spent[budget.metadata.key] += 1
                    if spent[budget.metadata.key] > budget.status.disruptions_allowed:
                        violating.add(pod)
        return violating


def _covers(budget: PodDisruptionBudget, pod: PodInfo) -> bool:
    """To kube-scheduler an empty selector covers no pod, though to the eviction API it covers all."""
    selector = budget.spec.selector
    if selector is None or not (selector.match_labels or selector.match_expressions) or not pod.labels:
        return False
    return satisfies(pod.labels, requirements_of(selector)) and pod.name not in budget.status.disrupted_pods
