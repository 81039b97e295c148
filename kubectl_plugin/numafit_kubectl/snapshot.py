"""The scheduler's state and planner over one look at a cluster, with what that look could not see."""

import time
from collections.abc import Sequence
from pathlib import Path

from numafit.errors import SetupError
from numafit.kube.objects import NODES_PATH
from numafit_scheduler.config import read_config
from numafit_scheduler.plan.planner import Planner
from numafit_scheduler.state.cluster import ClusterState
from numafit_scheduler.state.index import Feed


class Snapshot:
    """Empty at first. A source fills it through `feeds`, and then calls `review`."""

    def __init__(self, config: Path | None = None, scheduler_names: Sequence[str] = ()) -> None:
        self.cluster = ClusterState(time.monotonic)
        self.planner = Planner(self.cluster, read_config(config, scheduler_names).profiles)
        self.feeds = list(self.cluster.feeds())
        self.gaps: dict[str, str] = {}  # why a collection is missing, by its path
        self.namespace = "default"

    @property
    def default_scheduler(self) -> str:
        return next(iter(self.planner.placers))

    def review(self) -> None:
        self.require(NODES_PATH)
        self.cluster.review()

    def require(self, *paths: str) -> None:
        for path in paths:
            if path in self.gaps:
                raise SetupError(self.gaps[path])

    def warnings(self, *paths: str) -> list[str]:
        """About these collections, or about all."""
        return [
            f"{why}; going on as if there were none" for path, why in self.gaps.items() if path in (paths or [path])
        ]


def plural_of(path: str) -> str:
    return path.rpartition("/")[2]


def feed_at(feeds: Sequence[Feed], path: str) -> Feed:
    return next(feed for feed in feeds if feed.path == path)
