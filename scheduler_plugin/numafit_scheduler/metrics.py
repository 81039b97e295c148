"""The scheduler's metrics, under kube-scheduler's names where it has one."""

from collections import Counter as Tally
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from numafit_scheduler.plan.planner import Planner
from numafit_scheduler.queue import Queue
from numafit_scheduler.rules.rule import Why

_DISTRUST = {"": "trusted", "there is no NRT": "missing", "the NRT is malformed": "malformed"} | {
    "the NRT is stale": "stale",
    "the NRT is overdue": "overdue",
    "the node is not Ready": "not_ready",
}


class Metrics(Collector):
    def __init__(self, planner: Planner, queue: Queue) -> None:
        self._planner, self._queue = planner, queue
        self.registry = registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(name, text, labels, registry=registry)

        self.attempts = counter("scheduler_schedule_attempts", "Attempts to place a pod.", "profile", "result")
        self.planning = Histogram(
            "scheduler_scheduling_algorithm_duration_seconds",
            "The time to plan one pod or one whole gang.",
            buckets=[0.000125 * 2**power for power in range(15)],
            registry=registry,
        )
        self.leading = gauge("leader_election_master_status", "1 while this replica schedules.", "name")
        self.gang_attempts = counter("numafit_scheduler_gang_attempts", "Searches for a gang's places.", "result")
        self.broken_gangs = counter("numafit_scheduler_broken_gangs", "Gangs that were left half bound.", "cause")
        self.incomplete_gangs = gauge("numafit_scheduler_incomplete_gangs", "Gangs half bound past their timeout.")
        self.refusals = counter("numafit_scheduler_kubelet_refusals", "Pods of ours that a kubelet refused.", "reason")
        self.rescued = counter("numafit_scheduler_rescued_pods", "Pods that only the periodic retry placed.")
        self.dropped_events = counter("numafit_scheduler_dropped_events", "Events that could not be written.")
        self.unwritten = gauge("numafit_scheduler_unwritten_notices", "Events and conditions yet to be written.")
        self.refusals.labels("TopologyAffinityError")
        for cause in ("timeout", "refused"):
            self.broken_gangs.labels(cause)
        registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        planner, queue = self._planner, self._queue
        queues: Tally[str] = Tally(dict.fromkeys(("active", "backoff", "unschedulable"), 0))
        queues["gated"] = sum(
            p.unplaced and not p.pending and planner.is_ours(p) for p in planner.cluster.pods.values()
        )
        for name, units in (("active", queue.active), ("backoff", queue.deferred)):
            queues[name] += sum(len(planner.pending(unit)) for unit in units)
        held: Tally[str] = Tally(dict.fromkeys(Why, 0))
        by_zones = 0
        for unit, ticket in queue.lot.tickets.items():
            for hold in ticket.holds:
                queues["unschedulable"] += 0 if unit in queue.active or unit in queue.deferred else len(hold.pods)
                held[hold.why] += len(hold.pods)
                by_zones += len(hold.pods) * (
                    hold.why is Why.NO_ROOM and any(d.blocked_by_zones for d in hold.diagnoses)
                )
        reports: Tally[str] = Tally(dict.fromkeys(_DISTRUST.values(), 0))
        reports.update(_DISTRUST[n.distrust.partition(": ")[0]] for n in planner.cluster.nodes.values() if n.exists)

        yield _family("scheduler_pending_pods", "Pods that wait, by queue.", "queue", queues)
        yield _family("numafit_scheduler_held_pods", "Parked pods, by their condition's reason.", "reason", held)
        yield _family("numafit_scheduler_nodes", "Nodes, by the state of their report.", "report", reports)
        text = "Unschedulable pods that fit some node's totals. An autoscaler adds no node for them."
        yield GaugeMetricFamily("numafit_scheduler_pods_blocked_by_zones", text, by_zones)


def _family(name: str, text: str, label: str, counts: Tally[str]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, text, labels=[label])
    for value, count in counts.items():
        family.add_metric([str(value)], count)
    return family
