"""Seeded choices, and the small vocabulary from which clusters and pods are drawn so that they often interact."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from testbed.api import Object

HOSTNAME, ZONE, REGION = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
NODES = [f"n{number}" for number in range(10)]
NODE_LABELS = {ZONE: ["a", "b", "c"], "rack": ["r1", "r2", "r3", "r4"], "gen": ["1", "2", "10", "new"]}
POD_LABELS = {"app": ["web", "db", "cache"], "tier": ["front", "back"], "rev": ["1", "2"]}
NAMESPACES = ["one", "two", "three"]
NAMESPACE_LABELS = {"team": ["red", "blue"], "stage": ["live"]}
REPLICA_SETS = ["rs1", "rs2"]
GPU, NIC = "example.com/gpu", "example.org/nic"

T = TypeVar("T")


class Dice(random.Random):
    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def maybe(self, probability: float, make: Callable[[], T]) -> T | None:
        return make() if self.chance(probability) else None

    def rarely(self, probability: float, *values: T) -> T | None:
        return self.choice(values) if self.chance(probability) else None

    def several(self, probability: float, make: Callable[[], T]) -> list[T]:
        """With this probability, one or two."""
        return [make() for _ in range(self.choice([1, 1, 2]))] if self.chance(probability) else []

    def some(self, values: Sequence[T]) -> list[T]:
        return self.sample(values, self.randint(1, max(1, len(values) - 1)))

    def labels(self, vocabulary: Mapping[str, list[str]], probability: float) -> dict[str, str]:
        return {key: self.choice(values) for key, values in vocabulary.items() if self.chance(probability)}

    def expression(self, vocabulary: Mapping[str, list[str]]) -> Object:
        key = self.choice(list(vocabulary))
        operator = self.choice(["In", "In", "In", "NotIn", "Exists", "DoesNotExist"])
        return {"key": key, "operator": operator, "values": self.some(vocabulary[key]) if "In" in operator else None}

    def selector(self, vocabulary: Mapping[str, list[str]]) -> Object:
        if self.chance(0.08):
            return {}
        if self.chance(0.5):
            key = self.choice(list(vocabulary))
            return {"matchLabels": {key: self.choice(vocabulary[key])} | self.labels(vocabulary, 0.1)}
        return {"matchExpressions": self.several(1, lambda: self.expression(vocabulary))}

    def node_term(self) -> Object:
        if self.chance(0.04):
            return {}
        field = {"key": "metadata.name", "operator": self.choice(["In", "NotIn"]), "values": [self.choice(NODES)]}
        if self.chance(0.1):
            return {"matchFields": [field]}
        bound = {"key": "gen", "operator": self.choice(["Gt", "Lt"]), "values": [self.choice(["1", "2", "9"])]}
        expressions = self.several(1, lambda: bound if self.chance(0.2) else self.expression(NODE_LABELS))
        return {"matchExpressions": expressions, "matchFields": self.rarely(0.1, [field])}

    def node_affinity(self, required: float, preferred: float) -> Object:
        return {
            "requiredDuringSchedulingIgnoredDuringExecution": self.maybe(
                required, lambda: {"nodeSelectorTerms": [self.node_term(), *self.several(0.5, self.node_term)]}
            ),
            "preferredDuringSchedulingIgnoredDuringExecution": self.several(
                preferred, lambda: {"weight": self.randint(1, 100), "preference": self.node_term()}
            ),
        }


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value
