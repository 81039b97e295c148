"""The rules. A node's rejection is put down to the first that objects, so those that count room come last."""

from numafit_scheduler.rules.cordon import Cordon
from numafit_scheduler.rules.node_affinity import NodeAffinity
from numafit_scheduler.rules.resources import Resources
from numafit_scheduler.rules.rule import Rule
from numafit_scheduler.rules.taints import Taints
from numafit_scheduler.rules.topology import Topology
from numafit_scheduler.rules.unsupported import Unsupported

RULES: tuple[type[Rule], ...] = (Unsupported, Cordon, Taints, NodeAffinity, Resources, Topology)
