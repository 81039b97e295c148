"""For a rule that makes several tests: one list of them gives both its filter and its explanation."""

from collections.abc import Iterable, Iterator

from numafit_scheduler.cache.columns import Mask
from numafit_scheduler.framework.rule import Rejection

Check = tuple[str, Mask]  # the cause, and the nodes that pass


def all_of(checks: Iterable[Check]) -> Mask | None:
    passes = None
    for _, mask in checks:
        passes = mask if passes is None else passes & mask
    return passes


def rejections_of(checks: Iterable[Check], nodes: Mask) -> Iterator[tuple[Rejection, Mask]]:
    """Each node is listed under the first test that it fails."""
    for cause, passes in checks:
        yield Rejection(cause), nodes & ~passes
        nodes = nodes & passes
