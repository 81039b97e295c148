"""Sends pods to six nodes all at once, and checks that none is refused and that none is left behind."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from random import Random

from numafit.admission import Undecided, admit
from numafit.policy import TopologyPolicy
from testbed import Cluster
from testbed.api import Object

from .excuses import CROSSED_BIND, RANDOM_RELEASE, UNDECIDED, WOULD_HANG
from .findings import Findings
from .records import allocated
from .setups import deal_setups
from .site import Exit, Site
from .trial import would_hang
from .view import ADMITTED, PATIENCE_SECONDS, Track, View
from .workload import Workload

PODS = 40
NODES = (  # the policy and the number of zones
    (TopologyPolicy.SINGLE_NUMA_NODE, 2),
    (TopologyPolicy.SINGLE_NUMA_NODE, 2),
    (TopologyPolicy.SINGLE_NUMA_NODE, 4),
    (TopologyPolicy.RESTRICTED, 2),
    (TopologyPolicy.BEST_EFFORT, 2),
    (TopologyPolicy.NONE, 2),
)
CLIENTS = 4
_SLOW = {"name": "STOP_SECONDS", "value": "1"}
# A deletion frees a pod's zones at once if it is forced, and within 20 ms if the pod stops promptly. A bind that is
# stored this soon after the first word of it was sent without knowing.
CROSSING_SECONDS = 0.25


@dataclass(frozen=True)
class Burst:
    findings: Findings
    bind_seconds: list[float]  # from the first request to create a pod, ascending


@contextlib.contextmanager
def six_nodes(cluster: Cluster, view: View, seed: int) -> Iterator["Bursts"]:
    dealt = deal_setups(seed)
    setups = [next(setup for setup in dealt if (setup.policy, setup.shape.numa_nodes) == wanted) for wanted in NODES]
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(NODES)) as pool:
        sites = pool.map(lambda n: Site(cluster, view, f"b{n}", setups[n]), range(len(NODES)))
        yield Bursts(cluster, view, [stack.enter_context(contextlib.closing(site)) for site in sites], seed)


class Bursts:
    def __init__(self, cluster: Cluster, view: View, sites: Sequence[Site], seed: int) -> None:
        self._api, self._view, self._seed = cluster.api, view, seed
        self._sites = {site.name: site for site in sites}

    def pods(self, number: int) -> list[Object]:
        """Each is sized for one of the nodes, and a few are slow to stop."""
        random = Random(f"burst {number} of {self._seed}")
        workloads = [Workload(random, site.setup) for site in self._sites.values()]
        manifests = [random.choice(workloads).pod(f"burst{number}-{n}") for n in range(PODS)]
        for manifest in manifests:
            manifest["spec"]["schedulerName"] = "numafit"
            manifest["spec"]["containers"][0]["env"] = random.choice(([], [], [], [_SLOW]))
        return manifests

    def play(self, manifests: Sequence[Object], with_deletions: bool) -> Burst:
        """Either on empty nodes, or while most of what the last burst left is being deleted."""
        random = Random(f"deletions for {manifests[0]['metadata']['name']} of {self._seed}")
        residents = [track for site in self._sites.values() for track in site.residents]
        releases_before = self._random_releases()
        exits: dict[Track, Exit] = {}
        if with_deletions:
            leaving = random.sample(residents, len(residents) * 3 // 4)
            exits = {track: random.choice((Exit.FORCED, Exit.GRACEFUL, Exit.GRACEFUL)) for track in leaving}
        else:
            for track in residents:
                self._sites[track.node].remove(track, Exit.FORCED)
        for site in self._sites.values():
            site.settle()

        start = time.monotonic()
        with ThreadPoolExecutor(CLIENTS) as pool:
            created = pool.map(self._api.create_pod, manifests)
            for track, how in exits.items():
                self._sites[track.node].remove(track, how)
            tracks = {self._view.track(pod): manifest for pod, manifest in zip(created, manifests, strict=True)}

        findings = Findings()
        if not self._view.comes_true(lambda: self._is_over(list(tracks)), PATIENCE_SECONDS):
            held = {track.name: track.unschedulable for track in tracks if not track.node}
            findings.disagreements.append(f"the burst does not come to the end that the model predicts: {held}")
        for track in tracks:
            if not track.node:
                self._api.delete_pod(track.name, grace=0)
        self._view.until(lambda: all(track.node or track.deleted for track in tracks), "the pending pods to go")

        for track, manifest in tracks.items():
            if track.node:
                self._judge_bound(track, manifest, exits, findings)
        self._judge_pending({track: manifest for track, manifest in tracks.items() if not track.node}, findings)
        findings.excuses[RANDOM_RELEASE] += self._random_releases() - releases_before
        return Burst(findings, sorted(track.bound_at - start for track in tracks if track.node))

    def _random_releases(self) -> int:
        return sum(site.random_releases for site in self._sites.values())

    def _is_over(self, tracks: Sequence[Track]) -> bool:
        """Every bound pod has its verdict, every node is settled, and the model sees no room for the others."""
        if not all(track.verdict if track.node else any(track.unschedulable) for track in tracks):
            return False
        for track in tracks:
            if track.verdict == ADMITTED:
                self._sites[track.node].welcome(track)
        states = {site: report.state for site in self._sites.values() if (report := site.report_if_settled())}
        return len(states) == len(self._sites) and all(
            track.is_held_for(
                [admit(state, track.demand) for s, state in states.items() if not s.lacking(track.demand)]
            )
            for track in tracks
            if not track.node
        )

    def _judge_bound(self, track: Track, manifest: Object, exits: dict[Track, Exit], findings: Findings) -> None:
        site = self._sites[track.node]
        site.await_verdict(track)
        if track.verdict != ADMITTED:
            fault = f"refused with {track.verdict}"
        elif not allocated(site.node, site.setup, track.uid).zones <= track.placement:
            fault = "admitted outside its placement"
        else:
            findings.counts["bound and admitted"] += 1
            return
        prompt = {gone: how for gone, how in exits.items() if how is Exit.FORCED or not _is_slow_to_stop(gone)}
        if how := next((how for gone, how in prompt.items() if crossed(track, gone)), None):
            findings.counts[f"{fault}, as a pod was {how.value} during its bind"] += 1
            findings.excuses[CROSSED_BIND] += 1
        else:
            story = [
                f"{gone.name} was {how.value} in revision {gone.doomed}, {gone.doomed_at - track.bound_at:+.3f} s"
                for gone, how in exits.items()
                if gone.node == track.node
            ]
            bind = f"created in revision {track.created}, and bound in {track.bound} to zones {track.placement}"
            findings.disagree(f"{fault} on {site.name}", manifest, site.setup, bind, *story)

    def _judge_pending(self, pending: dict[Track, Object], findings: Findings) -> None:
        """Each is put to every kubelet."""

        def admitted_by(site: Site) -> dict[Track, bool]:
            """The pods that it admits, and whether the model said that it might."""
            found = {}
            for track, manifest in pending.items():
                state = site.settle().state
                if would_hang(state, manifest):
                    findings.excuses[WOULD_HANG] += 1
                elif (clone := site.put_to_kubelet(manifest)).verdict == ADMITTED:
                    found[track] = isinstance(admit(state, track.demand), Undecided)
                    site.remove(clone, Exit.FORCED)
            return found

        with ThreadPoolExecutor(len(self._sites)) as pool:
            by_site = dict(zip(self._sites, pool.map(admitted_by, self._sites.values()), strict=True))
        for track, manifest in pending.items():
            admitting = {name: found[track] for name, found in by_site.items() if track in found}
            if not admitting:
                findings.counts["pending, and refused by every kubelet"] += 1
            elif all(admitting.values()):
                findings.counts["pending, as it hangs on a kubelet's choice"] += 1
                findings.excuses[UNDECIDED] += 1
            else:
                findings.disagree(
                    f"pending with {track.unschedulable}, but admitted by {', '.join(admitting)}", manifest
                )


def crossed(bound: Track, gone: Track) -> bool:
    """Whether a deletion came between a pod's planning and its bind, where no scheduler can see it."""
    in_between = bound.created < gone.doomed < bound.bound and bound.bound_at - gone.doomed_at < CROSSING_SECONDS
    return gone.node == bound.node and gone.demand.may_be_zoned and in_between


def _is_slow_to_stop(track: Track) -> bool:
    return _SLOW in track.pod["spec"]["containers"][0].get("env", ())


def play_bursts(cluster: Cluster, view: View, seed: int, count: int) -> Iterator[Burst]:
    """Every second one has deletions under way."""
    with six_nodes(cluster, view, seed) as bursts:
        for number in range(count):
            yield bursts.play(bursts.pods(number), with_deletions=number % 2 == 1)
