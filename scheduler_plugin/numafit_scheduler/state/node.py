"""What the scheduler keeps of a node."""

from numafit.demand import Demand
from numafit.kube.objects import Node, Taint
from numafit.resources import parse_total
from numafit_scheduler.ledger import Judgement, Ledger, Outlook, Wait, judge
from numafit_scheduler.pod import PodInfo

NOT_READY = "the node is not Ready"


class NodeInfo:
    """It lasts as long as a Node, an NRT or a pod names it, since those come and go in any order."""

    def __init__(self, name: str, slot: int, ledger: Ledger) -> None:
        self.name, self.slot, self.ledger = name, slot, ledger
        self.exists = self.ready = self.cordoned = False
        self.labels: dict[str, str] = {}
        self.taints: tuple[Taint, ...] = ()
        self.allocatable: dict[str, int] = {}  # CPU in thousandths
        self.pods: dict[PodInfo, None] = {}  # those that take room
        self.evidence = 0  # how often the ledger has had news
        self.outlook: Outlook | None = None  # the ledger's, but for a trial under way. None if there is none to trust

    def __repr__(self) -> str:
        return f"NodeInfo({self.name})"

    def update(self, node: Node | None) -> bool:
        """Returns whether anything changed that a rule reads."""
        exists, node = node is not None, node or Node()
        allocatable = {r: parse_total(r, q) for r, q in node.status.allocatable.items()}
        now = (
            exists,
            exists and node.ready,
            node.spec.unschedulable,
            node.metadata.labels,
            node.spec.taints,
            allocatable,
        )
        changed = now != (self.exists, self.ready, self.cordoned, self.labels, self.taints, self.allocatable)
        self.exists, self.ready, self.cordoned, self.labels, self.taints, self.allocatable = now
        return changed

    @property
    def distrust(self) -> str:
        return self.ledger.distrust or ("" if self.ready else NOT_READY)

    def judge(self, demand: Demand, takes_turns: bool = False) -> Judgement:
        if self.outlook is None:
            return Wait(self.distrust)
        if self.ledger.is_banned(demand):
            return Wait("the kubelet has refused a pod like this one, and its zones have not changed since")
        return judge(self.outlook, demand, takes_turns)
