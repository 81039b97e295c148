"""One node's evidence, from its reports and from the pod watch, and the outlook that follows from it."""

from collections.abc import Collection, Iterable, Iterator
from math import inf

from msgspec.structs import replace

from numafit.admission import Admitted, Reason, admit
from numafit.demand import Demand
from numafit.nrt import Report
from numafit.zones import Holding, Machine
from numafit_scheduler.ledger.entry import Entry
from numafit_scheduler.ledger.outlook import Flight, Outlook
from numafit_scheduler.ledger.tally import Tally
from numafit_scheduler.ledger.unlisted import charge_inits, group_memory
from numafit_scheduler.pod import PodInfo

NO_REPORT = "there is no NRT"
MALFORMED = "the NRT is malformed"
STALE = "the NRT is stale"
OVERDUE = "the NRT is overdue"
OVERDUE_SECONDS = 10.0
GHOST_SECONDS = 3.0  # how long after its deletion a kubelet may still admit a pod, or hold what it gave it

_ZONE_REASONS = frozenset(Reason)


class Ledger:
    """Tell it what happens, in any order, then call `review`. It reads no clock."""

    def __init__(self, other_exporter_interval: float = 60) -> None:
        self.report: Report | None = None
        self.outlook: Outlook | None = None  # None while there is no report to trust
        self.distrust = NO_REPORT  # and why
        self.deadline = inf  # when to review even if nothing happens
        self.sequence = 0  # of the last pod that numafit bound here
        self._entries: dict[str, Entry] = {}  # by the kubelet's UID, in bind order
        self._no_report = NO_REPORT
        self._tally = Tally(patience=OVERDUE_SECONDS + 2 * other_exporter_interval)
        self._contradicted: dict[str, float] = {}  # since when, by UID
        self._bans: tuple[Demand, ...] = ()
        self._names_pods = True  # the last report did
        self._shuffled = False

    @property
    def empty(self) -> bool:
        return self._no_report == NO_REPORT and all(entry.deleted for entry in self._entries.values())

    def put_report(self, report: Report) -> None:
        if self._bans and not (self.report and (self.report.state, self.report.stale) == (report.state, report.stale)):
            self._bans = ()
        if self._names_pods != report.names_pods:
            self._names_pods = report.names_pods
            self._contradicted, self._tally = {}, Tally(self._tally.patience)
            for entry in self._entries.values():
                entry.counted = entry.counted and entry.ended
        self.report, self._no_report = report, ""

    def drop_report(self, why: str = NO_REPORT) -> None:
        self.report, self._no_report = None, why

    def put(self, pod: PodInfo, now: float) -> None:
        """A pod that is bound here, or about to be."""
        entry = self._entries.get(pod.kubelet_uid)
        if entry is None or entry.deleted:  # a static pod's mirror can come back
            entry = self._entries[pod.kubelet_uid] = Entry(pod, inf if pod.in_turn else now, counted=pod.finished)
            if pod.placement:
                self._shuffled |= pod.placement.seq < self.sequence
                self.sequence = max(self.sequence, pod.placement.seq)
        if pod.finished and not entry.ended:
            entry.ended_at = now
            entry.counted |= pod.refused

    def take_turn(self, pod: PodInfo, now: float) -> None:
        """A member that was charged long ago is only now sent."""
        if entry := self._entries.get(pod.kubelet_uid):
            entry.bound_at = now

    def drop(self, pod: PodInfo, now: float) -> None:
        if entry := self._entries.get(pod.kubelet_uid):
            entry.ended_at, entry.deleted_at = min(entry.ended_at, now), now

    def cancel(self, pod: PodInfo) -> None:
        """The pod was charged, and is known not to have been bound."""
        self._entries.pop(pod.kubelet_uid, None)

    def ban(self, pod: PodInfo) -> None:
        """Keeps a refused pod's shape away until the report changes. A forbidden sysctl says nothing of its shape."""
        if pod.reason in _ZONE_REASONS and pod.demand not in self._bans:
            self._bans += (pod.demand,)

    def is_banned(self, demand: Demand) -> bool:
        return demand in self._bans

    def holdings(self, pod: PodInfo) -> tuple[Holding, ...]:
        """What the report says that a pod holds, or may."""
        held = (self.report.pods, self.report.maybe_held) if self.report else ()
        return tuple(filter(None, (holdings.get(pod.kubelet_uid) for holdings in held)))

    def leaving(self, outlook: Outlook, pods: Collection[PodInfo]) -> list[Holding]:
        """What comes free with these pods, and what is on its way out already. A bound drawn from a spec may stay."""
        exact = self.report is not None and self.report.names_pods and not self.report.inexact
        held = [holding for pod in pods for holding in self.holdings(pod)]
        if self.report and self.report.names_pods:
            ghosts = any(flight.optional for flight in outlook.flights)  # and not released by an earlier call
            held += [h for entry, h in self._landings(self.report) if entry.pod in pods or (ghosts and entry.ended)]
        return held + [release for release in outlook.releases if exact and release not in held]

    def _landings(self, report: Report) -> Iterator[tuple[Entry, Holding]]:
        """What each pod in flight is expected to get."""
        state = report.state
        for entry in self._entries.values():
            if not entry.counted and isinstance(verdict := admit(state, entry.pod.demand), Admitted):
                state = verdict.outcomes[0].state
                yield entry, verdict.outcomes[0].holding | verdict.outcomes[0].transient

    def outlook_before(self, pod: PodInfo) -> Outlook | None:
        """Without a pod that is charged but not sent yet, and without the unsent ones behind it."""
        if not (self.outlook and self.report):
            return None
        entries = list(self._entries.values())
        place = next(index for index, entry in enumerate(entries) if entry.pod is pod)
        others = entries[:place] + [entry for entry in entries[place + 1 :] if not entry.pod.assumed]
        before = Outlook.of(self.outlook.reported, self.outlook.releases, _flights(self.report.state.machine, others))
        return replace(before, blur=self.outlook.blur, may_free=self.outlook.may_free)

    def review(self, now: float) -> None:
        self.deadline = inf
        if self._shuffled:
            self._restore_bind_order()
        if (report := self.report) is None:
            self._forget(entry for entry in self._entries.values() if self._is_past(entry, now))
            self.outlook, self.distrust = None, self._no_report
            return
        if report.names_pods:
            outlook, contradictions = self._review_named(report, now)
            limit = OVERDUE_SECONDS
        else:
            outlook, contradictions = self._review_unnamed(report, now)
            limit = self._tally.patience
        self._contradicted = {uid: self._contradicted.get(uid, now) for uid in contradictions}
        if (overdue_at := self._overdue_at(limit)) > now:
            self.deadline = min(self.deadline, overdue_at)
        self.distrust = f"{STALE}: {report.stale}" if report.stale else OVERDUE if overdue_at <= now else ""
        if any(entry.pod.in_turn for entry in self._entries.values() if not entry.ended):
            outlook = replace(outlook, has_turns=True)
        self.outlook = None if self.distrust else outlook

    def _review_named(self, report: Report, now: float) -> tuple[Outlook, list[str]]:
        machine, entries = report.state.machine, self._entries
        releases = list(report.maybe_held.values())
        contradictions = []
        for uid, holding in report.pods.items():
            entry = entries.get(uid)
            if entry:
                entry.counted = True
            if holding and (entry is None or entry.ended or entry.pod.terminating):
                releases.append(holding)
            if (entry is None or entry.ended) and is_api_uid(uid):
                contradictions.append(uid)
        uncounted = [e for uid, e in entries.items() if uid not in report.pods and machine.is_zoned(e.pod.demand)]
        contradictions += [e.pod.kubelet_uid for e in uncounted if e.pod.admitted and not _is_leaving(e)]
        self._end_ghosts(uncounted, now)
        self._forget(e for e in entries.values() if e.deleted and (e.counted or not machine.is_zoned(e.pod.demand)))
        return Outlook.of(report.state, releases, _flights(machine, uncounted)), contradictions

    def _review_unnamed(self, report: Report, now: float) -> tuple[Outlook, list[str]]:
        """Another exporter does not say in which zones a pod's share lies, so a release blurs the outlook."""
        machine, entries, tally = report.state.machine, self._entries.values(), self._tally
        tally.match(report, list(entries), now)
        for entry in entries:
            entry.counted |= entry.bound_at <= tally.moment < entry.ended_at
        zoned = [entry for entry in entries if machine.is_zoned(entry.pod.demand)]
        self.deadline = tally.deadline([*zoned, *(entry for entry in entries if entry.deleted)], now)
        # A report that lacks a pod which has ended may be older than that pod's admission.
        self._end_ghosts([entry for entry in zoned if not tally.moment < entry.ended_at < inf], now)
        past = (e for e in entries if e.counted or not machine.is_zoned(e.pod.demand))
        self._forget(entry for entry in past if entry.deleted_at <= tally.moment)
        self._forget(entry for entry in entries if entry.deleted_at <= now - 2 * tally.patience)

        held = [e for e in zoned if e.counted and e.ended_at > tally.moment and not e.pod.refused]
        pods = [entry.pod for entry in held]
        state, releases = charge_inits(group_memory(report.state, pods), pods)
        outlook = Outlook.of(state, releases, _flights(machine, zoned))
        if not tally.matches or tally.has_surplus or any(map(_is_leaving, held)):
            outlook = replace(outlook, blur="another exporter's NRT is behind, and room is not ample", may_free=True)
        started = [e.pod.kubelet_uid for e in zoned if not e.counted and e.pod.admitted and not _is_leaving(e)]
        return outlook, started + [entry.pod.kubelet_uid for entry in held if entry.ended]

    def _end_ghosts(self, uncounted: list[Entry], now: float) -> None:
        """A pod that ended before it was counted may have pushed the pods in flight with it into other zones."""
        flying = [entry for entry in uncounted if not entry.counted]
        for ghost in flying:
            if ghost.ended:
                until = ghost.ended_at + (0 if ghost.pod.finished else GHOST_SECONDS)
                if now < until:
                    self.deadline = min(self.deadline, until)
                elif not any(entry.bound_at <= until and not entry.ended for entry in flying):
                    ghost.counted = True

    def _restore_bind_order(self) -> None:
        """A list gives pods in the order of their names. Ours carry their sequence; others' keep their places."""
        movable = {uid: e for uid, e in self._entries.items() if e.pod.placement and not (e.counted or e.pod.assumed)}
        ours = iter(sorted(movable.values(), key=_sequence))
        entries = [next(ours) if uid in movable else entry for uid, entry in self._entries.items()]
        for entry, time in zip(entries, [entry.bound_at for entry in self._entries.values()], strict=True):
            entry.bound_at = time
        self._entries, self._shuffled = {entry.pod.kubelet_uid: entry for entry in entries}, False

    def _overdue_at(self, limit: float) -> float:
        return min(self._contradicted.values(), default=inf) + limit

    def _is_past(self, entry: Entry, now: float) -> bool:
        return entry.deleted_at + GHOST_SECONDS <= now

    def _forget(self, entries: Iterable[Entry]) -> None:
        for entry in list(entries):
            del self._entries[entry.pod.kubelet_uid]


def _flights(machine: Machine, entries: Iterable[Entry]) -> Iterable[Flight]:
    return (Flight(e.pod.demand, _is_leaving(e)) for e in entries if not e.counted and machine.is_zoned(e.pod.demand))


def _is_leaving(entry: Entry) -> bool:
    return entry.ended or entry.pod.terminating


def is_api_uid(uid: str) -> bool:
    """A static pod's is a plain hash, and it may have no mirror. The agent writes namespace/name for an unknown one."""
    return "-" in uid and "/" not in uid


def _sequence(entry: Entry) -> int:
    return entry.pod.placement.seq if entry.pod.placement else 0
