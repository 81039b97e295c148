"""One look at the kubelet: snapshot, build, and the NRT to publish unless it is worth waiting for a better one."""

import logging
import time
from collections.abc import Callable, Set

from msgspec import Struct
from msgspec.structs import replace

from numafit.nrt import Report, encode
from numafit.nrt.wire import OwnedNrt
from numafit_agent.options import AgentOptions
from numafit_agent.publish.touches import CacheInputs
from numafit_agent.report.build import build_report, cache_inputs_of, fingerprint_of
from numafit_agent.report.counted_pods import ADMISSION_SECONDS, LAG_SECONDS, Census, Doubt, take_census
from numafit_agent.report.machine import describe_pci
from numafit_agent.scan.scanner import Observer
from numafit_agent.triggers.queue import Trigger

log = logging.getLogger(__name__)


class Look(Struct, frozen=True):
    report: Report
    nrt: OwnedNrt
    held_back: bool
    again_in: float | None  # seconds until another look, if this one left doubts
    cache_inputs: CacheInputs | None


class Reporter:
    def __init__(
        self,
        options: AgentOptions,
        observer: Observer,
        excluded: frozenset[str],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._options, self._observer, self._excluded, self._clock = options, observer, excluded, clock
        self._census = Census()
        self._doubted_since: dict[Doubt, float] = {}
        self._held_back_since: float | None = None

    async def look(self, triggers: Set[Trigger]) -> Look:
        snapshot = await self._observer.snapshot(triggers)
        census = take_census(snapshot, self._census)
        report = build_report(snapshot, census)
        if self._options.pods_fingerprint:
            report = replace(report, fingerprint=fingerprint_of(snapshot, report, census, self._excluded))
        pci = describe_pci(snapshot.hardware, self._observer.pci)
        nrt = encode(self._options.node_name, report, excluded=self._excluded, pci=pci)
        doubts = census.doubts
        if report.inexact and snapshot.checkpoints:  # they were probably read between two of the kubelet's writes
            doubts += (Doubt(report.inexact, LAG_SECONDS),)
        has_news = census.counted != self._census.counted
        held_back, again_in = self._weigh(doubts, LAG_SECONDS if has_news else ADMISSION_SECONDS)
        if not held_back:
            self._census = census
        cache_inputs = cache_inputs_of(snapshot, report, self._excluded) if report.fingerprint else None
        return Look(report, nrt, held_back, again_in, cache_inputs)

    def _weigh(self, doubts: tuple[Doubt, ...], longest_hold: float) -> tuple[bool, float | None]:
        """Most doubts clear within milliseconds and with no event, so looks follow quickly at first, then slow down."""
        now = self._clock()
        self._doubted_since = {doubt: self._doubted_since.get(doubt, now) for doubt in doubts}
        ages = {doubt: now - since for doubt, since in self._doubted_since.items()}
        young = [doubt.cause for doubt, age in ages.items() if age < doubt.patience]
        self._held_back_since = (self._held_back_since or now) if young else None
        # One doubt after another must not hold every report back.
        held_back = self._held_back_since is not None and now < self._held_back_since + longest_hold
        if held_back:
            log.debug("waiting: %s", young[0])
        return held_back, min((min(max(age / 2, 0.008), 0.5 if young else 30) for age in ages.values()), default=None)
