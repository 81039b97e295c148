"""What a check can say."""

from collections.abc import Iterable, Sequence
from enum import StrEnum

from numafit_kubectl.terminal import Result


class Level(StrEnum):
    """In the order of severity."""

    OK = "ok"
    SKIPPED = "skipped"
    WARNING = "warning"
    ERROR = "error"


class Finding(Result, frozen=True):
    level: Level
    problem: str
    fix: str
    nodes: Sequence[str] = ()


def by_problem(findings: Iterable[tuple[str, Finding]]) -> list[Finding]:
    """Takes node names, each with a finding, and gives each finding once, with its nodes."""
    nodes: dict[Finding, list[str]] = {}
    for name, finding in findings:
        nodes.setdefault(finding, []).append(name)
    return [Finding(each.level, each.problem, each.fix, sorted(names)) for each, names in nodes.items()]
