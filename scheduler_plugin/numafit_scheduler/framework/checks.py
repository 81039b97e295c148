"""For a rule that makes several tests: one list of them gives both its filter and its explanation."""

from collections.abc import Iterable, Iterator

from numafit_scheduler.cache.columns import Mask
from numafit_scheduler.framework.rule import Objection

Verdict = tuple[str, Mask]  # the cause, and the nodes that pass


def all_of(verdicts: Iterable[Verdict]) -> Mask | None:
    passes = None
    for _, mask in verdicts:
        passes = mask if passes is None else passes & mask
    return passes


def objections(verdicts: Iterable[Verdict], nodes: Mask) -> Iterator[tuple[Objection, Mask]]:
    """Each node is put down to the first test that it fails."""
    for cause, passes in verdicts:
        yield Objection(cause), nodes & ~passes
        nodes = nodes & passes
