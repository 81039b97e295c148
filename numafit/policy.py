"""The kubelet settings that decide admission."""

from enum import StrEnum
from functools import cached_property

from msgspec import Struct

Options = tuple[tuple[str, str], ...]


class TopologyPolicy(StrEnum):
    NONE = "none"
    BEST_EFFORT = "best-effort"
    RESTRICTED = "restricted"
    SINGLE_NUMA_NODE = "single-numa-node"


class Scope(StrEnum):
    CONTAINER = "container"
    POD = "pod"


class Option(StrEnum):
    """The policy options that the admission model knows."""

    PREFER_CLOSEST = "prefer-closest-numa-nodes"
    MAX_ZONES = "max-allowable-numa-nodes"
    FULL_CORES = "full-pcpus-only"
    ALIGN_BY_SOCKET = "align-by-socket"
    ACROSS_ZONES = "distribute-cpus-across-numa"
    ACROSS_CORES = "distribute-cpus-across-cores"
    ALIGN_BY_CACHE = "prefer-align-cpus-by-uncorecache"
    STRICT_RESERVATION = "strict-cpu-reservation"


_FALSE = ("0", "f", "false")  # as Go's ParseBool spells it


class Policy(Struct, frozen=True, cache_hash=True, dict=True):
    topology: TopologyPolicy = TopologyPolicy.NONE
    scope: Scope = Scope.CONTAINER
    static_cpus: bool = False
    static_memory: bool = False
    topology_options: Options = ()
    cpu_options: Options = ()

    @cached_property
    def enabled(self) -> frozenset[str]:
        """The options that are in effect."""
        topology = self.topology_options if self.topology is not TopologyPolicy.NONE else ()
        cpu = self.cpu_options if self.static_cpus else ()
        return frozenset(name for name, value in topology + cpu if value.lower() not in _FALSE)

    @cached_property
    def unknown_options(self) -> tuple[str, ...]:
        return tuple(sorted(self.enabled - set(Option)))
