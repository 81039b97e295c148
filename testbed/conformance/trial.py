"""Plays random pods on one node, one at a time and with churn, and compares every verdict with the kubelet's."""

from collections import Counter
from random import Random

import msgspec
from msgspec.structs import replace

from numafit.admission import Admitted, Reason, Refused, Undecided, Verdict, admit
from numafit.bits import format_list
from numafit.demand import demand_of
from numafit.kube.objects import PodSpec
from numafit.policy import TopologyPolicy
from numafit.zones import Holding, NodeState
from testbed import Cluster
from testbed.api import Object

from .excuses import UNDECIDED, UNLISTED_SPLITS, WOULD_HANG
from .findings import Findings, brief
from .records import allocated
from .site import Exit, Site
from .view import ADMITTED, Track, View
from .workload import Workload

# How long a scheduler whose watches lag behind ours may take to come to the model's verdict. It delays only a failure.
DECISION_SECONDS = 30
HEALTH_FLIPS = 0.05  # for each pod
EXITS = {Exit.FORCED: 70, Exit.GRACEFUL: 20, Exit.COMPLETED: 10}


def would_hang(state: NodeState, manifest: Object) -> bool:
    """Such a pod would end the run on its node. A test of its own puts one to a real kubelet."""
    spec = msgspec.convert({key: value for key, value in manifest["spec"].items() if value is not None}, PodSpec)
    verdict = admit(state, demand_of(spec))
    return isinstance(verdict, Refused) and verdict.reason is Reason.HANG


class Trial:
    """Without the scheduler each pod goes straight to the kubelet, which tells the model's faults from its users'."""

    def __init__(self, cluster: Cluster, view: View, site: Site, seed: int, with_scheduler: bool) -> None:
        self._api, self._view, self._site, self._with_scheduler = cluster.api, view, site, with_scheduler
        self._random = Random(f"{site.name} {seed}")
        self._workload = Workload(Random(f"pods of {site.name} {seed}"), site.setup)
        self.findings = Findings()

    def play(self, pods: int) -> None:
        for number in range(pods):
            manifest = self._workload.pod(f"{self._site.name}-{number}")
            if would_hang(self._site.settle().state, manifest):
                self.findings.excuses[WOULD_HANG] += 1
                continue
            track = self.play_one(manifest)
            self._churn(crowded=track.verdict != ADMITTED)
            if self._random.random() < HEALTH_FLIPS:
                self._flip_health()

    def play_one(self, manifest: Object) -> Track:
        before = self._site.settle().state
        track = self._schedule(manifest, before) if self._with_scheduler else self._site.put_to_kubelet(manifest)
        self._compare(manifest, before, track)
        return track

    def _schedule(self, manifest: Object, before: NodeState) -> Track:
        """The pod if the scheduler binds it, or else its clone. Either has the kubelet's verdict."""
        site = self._site
        manifest["spec"] |= {"schedulerName": "numafit", "nodeSelector": {"kubernetes.io/hostname": site.name}}
        track = self._view.create(manifest)
        verdict, lacking = admit(before, track.demand), site.lacking(track.demand)

        def is_held_as_predicted() -> bool:
            return track.is_held_for([] if lacking else [verdict])

        if not self._view.comes_true(lambda: track.node or is_held_as_predicted(), DECISION_SECONDS):
            self.findings.disagree(f"it is pending with {track.unschedulable}", manifest, verdict, lacking, before)
        if not track.node:
            self._api.delete_pod(track.name, grace=0)
            return site.put_to_kubelet(manifest)

        site.await_verdict(track)
        if track.verdict != ADMITTED or not isinstance(verdict, Admitted):
            self.findings.disagree(f"it was bound, and the kubelet says {track.verdict}", manifest, verdict, before)
        elif not (zones := allocated(site.node, site.setup, track.uid).zones) <= track.placement:
            self.findings.disagree(f"it got zones {zones}, and its placement has {track.placement}", manifest, before)
        return track

    def _compare(self, manifest: Object, before: NodeState, track: Track) -> None:
        verdict = admit(before, track.demand)
        fault = ""
        if isinstance(verdict, Undecided):
            self.findings.excuses[UNDECIDED] += 1
            answer = "admitted" if track.verdict == ADMITTED else "refused"
            outcome = f"held, as it hangs on the kubelet's choice; {answer}"
        elif track.verdict == ADMITTED:
            outcome = "admitted"
            fault = self._compare_holding(before, track, verdict)
        else:
            outcome = f"refused with {'OutOf<resource>' if track.verdict.startswith('OutOf') else track.verdict}"
            if not self._is_predicted_refusal(before, track, verdict):
                fault = f"the kubelet says {track.verdict}: {track.pod['status'].get('message')}"
        self.findings.counts[outcome] += 1
        if fault:
            self.findings.disagree(fault, manifest, self._site.setup, verdict, before)

    def _is_predicted_refusal(self, before: NodeState, track: Track, verdict: Admitted | Refused) -> bool:
        """The kubelet checks the node's totals last, but runs out of devices that are in no zone while it allocates."""
        lacking = self._site.lacking(track.demand)
        zoneless = [r for r in lacking if r in self._site.setup.devices and r not in before.machine.device_index]
        if track.verdict == Reason.UNEXPECTED and any(r in track.pod["status"]["message"] for r in zoneless):
            return True
        if isinstance(verdict, Refused):
            return track.verdict == verdict.reason
        return track.verdict in (f"OutOf{resource}" for resource in lacking)

    def _compare_holding(self, before: NodeState, track: Track, verdict: Verdict) -> str:
        """First with the kubelet's own records, then with the agent's report once the init containers are done."""
        if not isinstance(verdict, Admitted):
            return "the kubelet admits it"
        machine, got = before.machine, allocated(self._site.node, self._site.setup, track.uid)
        if not got.zones <= set(machine.ids(verdict.zones)):
            return f"it got zones {got.zones}"
        if got.cpus not in (outcome.holding.cpus for outcome in verdict.outcomes):
            return f"it got CPUs {format_list(got.cpus)}"

        report = self._site.settle()
        # The model lists the splits of devices over zones, except where they are too many or cannot matter.
        splits_matter = machine.policy.topology is not TopologyPolicy.NONE
        lists_splits = verdict.exhaustive and splits_matter
        if splits_matter and not lists_splits:
            self.findings.excuses[UNLISTED_SPLITS] += 1

        def essence(state: NodeState, holding: Holding) -> object:
            if lists_splits:
                return state, holding
            devices: Counter[str] = Counter()
            for share in holding.devices:
                devices[share.resource] += share.amount
            return replace(state, free_devices=()), replace(holding, devices=()), devices

        holding = report.pods.get(track.uid, Holding())
        if essence(report.state, holding) not in [
            essence(outcome.state.release(outcome.transient), outcome.holding) for outcome in verdict.outcomes
        ]:
            return f"it is reported to hold {holding}, which leaves {brief(report.state)}"
        return ""

    def _churn(self, crowded: bool) -> None:
        """Now and then the node is emptied, since only unused zones can form a new memory group."""
        random, residents = self._random, self._site.residents
        leaving = random.choices((0, 1, 2, len(residents)), (35, 35, 18, 12) if crowded else (80, 16, 2, 2))[0]
        for track in random.sample(residents, min(leaving, len(residents))):
            self._site.remove(track, random.choices(list(EXITS), list(EXITS.values()))[0])

    def _flip_health(self) -> None:
        """A device, held or free, fails. Or one that had failed is back."""
        devices = [(plugin.resource, each) for plugin in self._site.node.plugins.values() for each in plugin.devices]
        weights = [1 if device.healthy else 4 for _, device in devices]
        self._site.flip_health(*self._random.choices(devices, weights)[0])
