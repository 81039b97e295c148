"""Asks numafit's rules. One cluster state follows the whole run, so its indexes are judged after many changes."""

import json
import time
from collections import Counter
from pathlib import Path

import msgspec
import numpy as np

from numafit_scheduler.cache.cluster import ClusterState
from numafit_scheduler.config import read_config
from numafit_scheduler.planning.placer import Placer
from numafit_scheduler.pod import PodInfo
from testbed.api import Api, Object
from testbed.programs import CONFIG_HEADER

from .answer import Answer


class Numafit:
    def __init__(self, api: Api, folder: Path) -> None:
        self._api, self._file = api, folder / "numafit.json"
        self._state = ClusterState(time.monotonic)
        self._placer = Placer(self._state, read_config(None).profiles[0])  # makes every index before objects arrive
        self._known: dict[str, dict[str, tuple[str, str]]] = {}
        self.decisive: Counter[str] = Counter()  # by rule: for how many pods it alone excluded a node

    @property
    def weights(self) -> dict[str, int]:
        return self._placer.profile.weights

    def configure(self, profile: Object) -> None:
        disabled = [*profile["plugins"]["multiPoint"]["disabled"], {"name": "NodeResourceTopologyMatch"}]
        plugins = profile["plugins"] | {"multiPoint": {"disabled": disabled}}
        self._file.write_text(json.dumps({**CONFIG_HEADER, "profiles": [profile | {"plugins": plugins}]}))
        self._placer = Placer(self._state, read_config(self._file).profiles[0])

    def catch_up(self) -> None:
        """Gives the state what its watches would."""
        for feed in self._state.feeds():
            items = (self._api.get(feed.path) or {}).get("items", [])
            objects = {each.metadata.key: each for each in (msgspec.convert(item, feed.kind) for item in items)}
            before = self._known.get(feed.path, {})
            now = {key: (each.metadata.uid, each.metadata.resource_version) for key, each in objects.items()}
            for key, (uid, _) in before.items():
                if key not in now or now[key][0] != uid:
                    feed.drop(key)
            for key, each in objects.items():
                if before.get(key) != now[key]:
                    feed.put(each)
            self._known[feed.path] = now
        self._state.review()

    def ask(self, probe: Object) -> Answer:
        pod = self._state.pods[f"{probe['metadata']['namespace']}/{probe['metadata']['name']}"]
        search = self._placer.search(pod)
        nodes = sorted(search.nodes(), key=lambda node: node.name)
        answer = Answer({node.name for node in nodes}, message=str(search.diagnose()))
        feasible = np.isin(np.arange(self._state.size), [node.slot for node in nodes])
        for rule, weight in self._placer.scorers if nodes else ():
            if (scores := rule.score(pod, feasible)) is not None:
                answer.scores[rule.name] = {node.name: round(weight * float(scores[node.slot]), 3) for node in nodes}
        self._count_decisive(pod)
        return answer

    def _count_decisive(self, pod: PodInfo) -> None:
        masks = {rule.name: mask for rule in self._placer.filters if (mask := rule.filter(pod)) is not None}
        alone = self._state.present & (np.sum([~mask for mask in masks.values()], axis=0) == 1)
        self.decisive.update(name for name, mask in masks.items() if (alone & ~mask).any())
