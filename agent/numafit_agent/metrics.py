"""The agent's metrics."""

import math
import time
from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from numafit.nrt import Report
from numafit.nrt.wire import ZONE_PREFIX
from numafit_agent.unready import Stage


class Metrics(Collector):
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.publish_delay = Histogram(
            "numafit_agent_publish_delay_seconds",
            "From the first trigger to the end of the write that it led to.",
            buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
            registry=registry,
        )
        self.triggers = Counter("numafit_agent_triggers", "Reasons to scan again.", ["trigger"], registry=registry)
        self.looks = Counter("numafit_agent_looks", "Scans of the node.", registry=registry)
        self.writes = Counter("numafit_agent_writes", "Writes of the NRT.", registry=registry)
        self.touches = Counter("numafit_agent_touches", "Writes that left the report as it was.", registry=registry)
        self.errors = Counter("numafit_agent_errors", "Scans and writes that failed.", ["stage"], registry=registry)
        self.calls = Counter("numafit_agent_kubelet_calls", "PodResources calls.", ["method"], registry=registry)
        for stage in get_args(Stage):
            self.errors.labels(stage)
        self._report: Report | None = None
        self._scanned_at = -math.inf
        registry.register(self)

    def scanned(self, report: Report) -> None:
        self._report, self._scanned_at = report, time.monotonic()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        age = time.monotonic() - self._scanned_at
        yield GaugeMetricFamily("numafit_agent_last_good_scan_age_seconds", "Since the last good scan.", age)
        inexact = bool(self._report and self._report.inexact)
        yield GaugeMetricFamily("numafit_agent_inexact", "1 while the state files cannot be used.", inexact)
        amounts = GaugeMetricFamily(
            "numafit_agent_zone_resource", "CPUs, bytes or devices in a zone.", labels=["zone", "resource", "amount"]
        )
        if self._report:
            state = self._report.state
            for zone, id_ in enumerate(state.machine.zone_ids):
                for resource, amount in state.amounts(zone).items():
                    for name in ("capacity", "allocatable", "available"):
                        amounts.add_metric([f"{ZONE_PREFIX}{id_}", resource, name], getattr(amount, name))
        yield amounts
