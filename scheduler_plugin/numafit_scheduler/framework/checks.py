"""For a rule that makes several tests: one list of them gives both its filter and its explanation."""

from collections.abc import Iterable, Iterator

from numafit_scheduler.cache.columns import Mask
from numafit_scheduler.framework.rule import Rejection, Rule
from numafit_scheduler.pod import PodInfo

Check = tuple[str, Mask]  # the cause, and the nodes that pass


class CheckedRule(Rule):
    def checks(self, pod: PodInfo) -> Iterator[Check]:
        raise NotImplementedError

    def filter(self, pod: PodInfo) -> Mask | None:
        return all_of(self.checks(pod))

    def explain(self, pod: PodInfo, nodes: Mask) -> Iterable[tuple[Rejection, Mask]]:
        """Each node is listed under the first test that it fails."""
        for cause, passes in self.checks(pod):
            yield Rejection(cause), nodes & ~passes
            nodes = nodes & passes


def all_of(checks: Iterable[Check]) -> Mask | None:
    passes = None
    for _, mask in checks:
        passes = mask if passes is None else passes & mask
    return passes
