"""The nodes that these tests share."""

from msgspec.structs import replace

from numafit.policy import TopologyPolicy
from testbed.paper import POLICY

RESTRICTED = replace(POLICY, topology=TopologyPolicy.RESTRICTED)
BEST_EFFORT = replace(POLICY, topology=TopologyPolicy.BEST_EFFORT)
EIGHT_GPUS = {"cpus": (48, 48), "gpus": (4, 4), "memory_gib": 192, "policy": RESTRICTED}
