"""What a run found."""

import json
from collections import Counter
from dataclasses import dataclass, field

from numafit.admission import Admitted
from numafit.bits import format_list
from numafit.zones import NodeState
from testbed.api import Object


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    disagreements: list[str] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.counts += other.counts
        self.disagreements += other.disagreements

    def disagree(self, what: str, manifest: Object, *evidence: object) -> None:
        """With all that it takes to reduce the case to a unit test."""
        spec = manifest["spec"]
        asked = {c["name"]: c["resources"] for c in spec["initContainers"] + spec["containers"]}
        if "resources" in spec:
            asked["pod"] = spec["resources"]
        lines = (f"{manifest['metadata']['name']}: {what}", json.dumps(asked), *map(brief, evidence))
        self.disagreements.append("\n    ".join(lines))

    def __str__(self) -> str:
        rows = [*sorted(self.counts.items()), ("disagreements", len(self.disagreements))]
        return "\n".join(f"{count:7,}  {what}" for what, count in rows)


def brief(evidence: object) -> str:
    """Without the machine, which a seed gives again."""
    match evidence:
        case NodeState():
            pools = zip(evidence.machine.devices, evidence.free_devices, strict=True)
            devices = {pool.resource: dict(zip(pool.classes, free, strict=True)) for pool, free in pools}
            mib = [[size >> 20 for size in free] for free in evidence.free_memory]
            memory = f"MiB {mib}, groups {evidence.groups}, blocks {evidence.blocks}"
            return f"free: CPUs {format_list(evidence.free_cpus)}, {memory}, devices {devices}"
        case Admitted():
            outcomes = (f"CPUs {format_list(o.holding.cpus)}, {o.holding}, {brief(o.state)}" for o in evidence.outcomes)
            return f"predicted: {' or '.join(outcomes)}"
    return str(evidence)
