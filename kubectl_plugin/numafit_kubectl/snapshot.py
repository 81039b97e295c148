"""The scheduler's state and planner over one look at a cluster, with what that look could not see."""

import time
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from numafit.errors import SetupError
from numafit.kube.client import plural_of
from numafit.kube.objects import NODES_PATH
from numafit_scheduler.cache.cluster import ClusterState
from numafit_scheduler.cache.index import Feed
from numafit_scheduler.config import read_config
from numafit_scheduler.cycle import QUIET_OVERRUNS
from numafit_scheduler.ledger.delays import STALL_SECONDS
from numafit_scheduler.planning.planner import Planner
from numafit_scheduler.preemption.post_filter import PostFilter
from numafit_scheduler.rules.numa.columns import ZoneColumns
from numafit_scheduler.rules.numa.waits import Waits


class Snapshot:
    """Empty at first. A source fills it through `feeds`, and then calls `review`."""

    def __init__(self, config: Path | None = None, scheduler_names: Sequence[str] = ()) -> None:
        self._stopped_at: float | None = None
        self.cluster = ClusterState(lambda: self._stopped_at or time.monotonic())
        self.config, self.is_configured = read_config(config, scheduler_names), bool(config or scheduler_names)
        self.planner = Planner(self.cluster, self.config.profiles)
        self.planner.tries = 1 + QUIET_OVERRUNS
        self.post_filter = PostFilter(self.planner)
        self.feeds = list(self.cluster.feeds())
        self.gaps: dict[str, str] = {}  # why a collection is missing, by its path

    @property
    def default_scheduler(self) -> str:
        return next(iter(self.planner.placers))

    def keep_only(self, paths: Collection[str]) -> None:
        self.feeds = [feed for feed in self.feeds if feed.path in paths]

    def add(self, feeds: Iterable[Feed]) -> None:
        self.feeds += feeds

    def review(self) -> None:
        self.require(NODES_PATH)
        self.cluster.review()

    def stop_clock(self) -> None:
        """Or a report would become overdue merely because the command takes long."""
        self._stopped_at = self.cluster.clock()

    def end_waits(self, unsettled_too: bool) -> None:
        """Takes the nodes that give no answer to have given none for longer than topologyWaitSeconds."""
        cluster = self.cluster
        cluster.index(Waits).run_out(cluster.present & (unsettled_too | ~cluster.index(ZoneColumns).unsettled))

    def age(self) -> None:
        """Takes what it shows to have lasted, so that a report that is behind is overdue, and so on."""
        self._stopped_at = self.cluster.clock() + STALL_SECONDS
        self.cluster.review()

    def require(self, *paths: str) -> None:
        for path in paths:
            if path in self.gaps:
                raise SetupError(self.gaps[path])

    def warnings(self) -> list[str]:
        return [f"{why}; going on without them" for why in self.gap_summaries()]

    def gap_summaries(self) -> list[str]:
        """One for each cause, since a user who may not list one collection is often denied several."""
        by_cause: dict[str, list[str]] = {}
        for path, why in sorted(self.gaps.items()):
            by_cause.setdefault(why.replace(plural_of(path), "{}"), []).append(plural_of(path))
        return [why.format(", ".join(names)) for why, names in by_cause.items()]
