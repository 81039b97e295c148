"""What a scheduler makes of one pod, and where two such answers differ."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from testbed.api import Object

from .profiles import SCORES

TOLERANCE = 2  # points out of 100: kube-scheduler cuts a score to a whole number, in places twice


@dataclass
class Answer:
    nodes: set[str] = field(default_factory=set)
    scores: dict[str, dict[str, float]] = field(default_factory=dict)  # weighted; by plugin, then by node
    message: str = ""


def differences(pod: Object, ours: Answer, theirs: Answer, weights: dict[str, int]) -> Iterator[str]:
    if ours.nodes != theirs.nodes:
        mine, other = (f"{sorted(answer.nodes)} ({answer.message})" for answer in (ours, theirs))
        yield f"numafit: {mine}; kube-scheduler: {other}"
        return
    for plugin in SCORES if len(ours.nodes) > 1 else ():
        if plugin == "NodeResourcesFit" and pod["spec"].get("resources"):
            continue  # kube-scheduler 1.34 leaves a pending pod's pod-level requests out of this score
        left, right = ours.scores.get(plugin), theirs.scores.get(plugin)
        if left and right:
            agree = all(abs(left[node] - right[node]) <= TOLERANCE * weights[plugin] for node in ours.nodes)
        else:  # either may skip a score that is the same everywhere
            agree = len(set((left or right or {}).values())) <= 1
        if not agree:
            yield f"{plugin} scores: numafit: {left}; kube-scheduler: {right}"
