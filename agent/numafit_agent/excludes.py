"""Reads the resource exclude lists of RTE's and NFD's configuration files."""

import logging
from pathlib import Path

import msgspec

from numafit.documents import read_mapping
from numafit.errors import SetupError

_LISTS = ("resourceexclude", "excludelist")  # RTE's and NFD's; both programs ignore the case of keys
_IGNORED = {
    "podexclude": "leaving pods out would show what they hold as free",
    "kubelet": "the policy comes from the kubelet, or from --topology-manager-policy and --topology-manager-scope",
    "kubeletconfigfile": "pass --kubelet-config-file instead",
}

log = logging.getLogger(__name__)


def read_excludes(path: Path | None, node: str) -> frozenset[str]:
    excluded: set[str] = set()
    for key, value in read_mapping(path).items() if path else ():
        name = key.lower()
        if name in _IGNORED:
            log.warning("%s: ignoring %s: %s", path, key, _IGNORED[name])
        elif name not in _LISTS:
            raise SetupError(f"{path}: unknown key {key[:80]!r}; expected resourceExclude or excludeList")
        elif value is not None:
            try:
                by_node = msgspec.convert(value, dict[str, list[str] | None])
            except msgspec.ValidationError as error:
                raise SetupError(f"{path}: {key} must map node names, or '*', to lists of resources: {error}") from None
            for nodes, resources in by_node.items():
                excluded.update(resources or () if nodes in ("*", node) else ())
    return frozenset(excluded)
