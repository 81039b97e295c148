"""What a run found."""

import json
from collections import Counter
from dataclasses import dataclass, field

from numafit.admission import Admitted
from numafit.bits import format_list
from numafit.zones import NodeState
from testbed.api import Object

from .excuses import Excuse


@dataclass
class Findings:
    counts: Counter[str] = field(default_factory=Counter)  # each pod once, by what became of it
    excuses: Counter[Excuse] = field(default_factory=Counter)
    disagreements: list[str] = field(default_factory=list)

    @property
    def excesses(self) -> list[str]:
        """The excuses that were used more often than a run of this size may."""
        pods = self.counts.total()
        return [
            f"{count:,} {excuse.what}, and a run of {pods:,} pods may have at most {excuse.allowed(pods):,}"
            for excuse, count in self.excuses.items()
            if count > excuse.allowed(pods)
        ]

    @property
    def failures(self) -> list[str]:
        return self.disagreements + self.excesses

    def add(self, other: "Findings") -> None:
        self.counts += other.counts
        self.excuses += other.excuses
        self.disagreements += other.disagreements

    def disagree(self, what: str, manifest: Object, *details: object) -> None:
        """With all that it takes to reduce the case to a unit test."""
        spec = manifest["spec"]
        asked = {c["name"]: c["resources"] for c in spec["initContainers"] + spec["containers"]}
        if "resources" in spec:
            asked["pod"] = spec["resources"]
        lines = (f"{manifest['metadata']['name']}: {what}", json.dumps(asked), *map(brief, details))
        self.disagreements.append("\n    ".join(lines))

    def __str__(self) -> str:
        pods = self.counts.total()
        excused = [(f"{each.what} (at most {each.allowed(pods):,})", count) for each, count in self.excuses.items()]
        rows = [*sorted(self.counts.items()), *sorted(excused), ("disagreements", len(self.disagreements))]
        lines = [f"{count:7,}  {what}" for what, count in rows]
        return "\n".join([*lines, *(f"Too many excuses: {excess}." for excess in self.excesses)])


def brief(detail: object) -> str:
    """Without the machine, which a seed gives again."""
    match detail:
        case NodeState():
            pools = zip(detail.machine.devices, detail.free_devices, strict=True)
            devices = {pool.resource: dict(zip(pool.classes, free, strict=True)) for pool, free in pools}
            mib = [[size >> 20 for size in free] for free in detail.free_memory]
            memory = f"MiB {mib}, groups {detail.groups}, blocks {detail.blocks}"
            return f"free: CPUs {format_list(detail.free_cpus)}, {memory}, devices {devices}"
        case Admitted():
            outcomes = (f"CPUs {format_list(o.holding.cpus)}, {o.holding}, {brief(o.state)}" for o in detail.outcomes)
            return f"predicted: {' or '.join(outcomes)}"
    return str(detail)
