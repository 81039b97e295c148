"""Kubernetes objects, reduced to the fields that numafit reads. msgspec skips the rest without building it."""

from msgspec import Struct, field

from numafit.quantity import Quantity

PODS_PATH = "/api/v1/pods"
NODES_PATH = "/api/v1/nodes"
POD_GROUPS_PATH = "/apis/scheduling.x-k8s.io/v1alpha1/podgroups"


class Fields(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """The base of everything decoded from the API. It holds no cycles, so the collector need not visit it."""


class OwnerReference(Fields, frozen=True):
    api_version: str
    kind: str
    name: str
    uid: str


class Metadata(Fields, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str = ""
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Object(Fields, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)


class Condition(Fields, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class Present(Fields, frozen=True):
    """An object of which only the presence matters."""


class Resources(Fields, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class Port(Fields, frozen=True):
    host_port: int = 0


class Container(Fields, frozen=True):
    name: str = ""
    resources: Resources = field(default_factory=Resources)
    restart_policy: str = ""
    ports: tuple[Port, ...] = ()


class Toleration(Fields, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class Requirement(Fields, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class NodeSelectorTerm(Fields, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Fields, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class LabelSelector(Fields, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


class PodAffinityTerm(Fields, frozen=True):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Present | None = None


class NodeAffinity(Fields, frozen=True):
    required: NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class PodAffinity(Fields, frozen=True):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name="requiredDuringSchedulingIgnoredDuringExecution")


class Affinity(Fields, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(Fields, frozen=True):
    when_unsatisfiable: str = "DoNotSchedule"


class Volume(Fields, frozen=True):
    """The sources that restrict where a pod may run."""

    persistent_volume_claim: Present | None = None
    ephemeral: Present | None = None
    aws_elastic_block_store: Present | None = None
    gce_persistent_disk: Present | None = None
    azure_disk: Present | None = None
    iscsi: Present | None = None
    rbd: Present | None = None


class PodSpec(Fields, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] = {}
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    priority: int = 0
    scheduling_gates: tuple[Present, ...] = ()
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()
    affinity: Affinity = Affinity()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[Present, ...] = ()


class PodStatus(Fields, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[Present, ...] = ()


class Pod(Object, frozen=True):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = PodStatus()

    @property
    def kubelet_uid(self) -> str:
        """The UID in the kubelet's records, which for a static pod is not that of its mirror."""
        return self.metadata.annotations.get("kubernetes.io/config.mirror", self.metadata.uid)

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def admitted(self) -> bool:
        """`startTime` would not tell: a refused pod gets one too."""
        return bool(self.status.container_statuses)


class Taint(Fields, frozen=True):
    key: str
    effect: str
    value: str = ""


class NodeSpec(Fields, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Fields, frozen=True):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = field(default_factory=NodeStatus)

    @property
    def ready(self) -> bool:
        return all(c.status == "True" for c in self.status.conditions if c.type == "Ready")


class PodGroupSpec(Fields, frozen=True):
    min_member: int = 1
    min_resources: dict[str, Quantity] = {}
    schedule_timeout_seconds: int | None = None


class PodGroupStatus(Fields, frozen=True):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0


class PodGroup(Object, frozen=True):
    spec: PodGroupSpec = field(default_factory=PodGroupSpec)
    status: PodGroupStatus = PodGroupStatus()
