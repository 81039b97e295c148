"""One node, its kubelet, an exporter, the API server and the scheduler, with a queue between each two of them.

The kubelet is the admission model, so this tests what the scheduler knows and when, and not the model.
"""

import copy
import itertools
from collections import deque
from dataclasses import dataclass, field

import msgspec

from numafit.admission import Admitted, admit
from numafit.demand import Role, demand_of
from numafit.kube.objects import Pod, PodSpec
from numafit.nrt import Report, encode
from numafit.policy import Policy, Scope, TopologyPolicy
from numafit.zones import Holding, NodeState
from numafit_scheduler.ledger import Fit, predict
from numafit_scheduler.pod import PLACEMENT_ANNOTATION
from testbed import container, pod
from testbed.paper import GPU, PaperNode, machine
from tests.scheduler.ledger.exporters import exported
from tests.scheduler.rig import Rig, decoded

NODE = "n1"
NAMES = "abcdefg"  # few, so that they are used again
POLL_SECONDS = 60


def _app(cpu, memory="1Gi", gpus=0, name="app"):
    return container(name, cpu, memory, {GPU: gpus} if gpus else None)


SHAPES = [
    *(([_app(cpu)], []) for cpu in (2, 2, 4, 4, 6, 8)),
    ([_app(2), _app(4, name="second")], []),
    ([_app("500m", "10Gi")], []),
    ([_app(2, gpus=1)], []),
    ([_app(None, None, gpus=2)], []),
    ([_app(None, None, gpus=3)], []),
    ([_app(10, "20Gi")], []),
    ([_app(2)], [_app(4, "10Gi", name="setup")]),
    ([_app(None, None)], []),
]
MACHINES = [
    machine(cpus, gpus=(2, 2), memory_gib=16, policy=Policy(TopologyPolicy(policy), Scope(scope), True, memory))
    for cpus, policy, scope, memory in [
        ((8, 6), "single-numa-node", "container", False),
        ((7, 8), "single-numa-node", "container", True),
        ((8, 6, 4), "single-numa-node", "pod", True),
        ((8, 8), "restricted", "container", True),
        ((8, 6), "restricted", "pod", False),
    ]
]


@dataclass(eq=False)
class Life:
    manifest: dict
    holding: Holding | None = None  # while the kubelet lists it
    transient: Holding = field(default_factory=Holding)
    promised: bool = False  # numafit bound it, and nothing has happened that it could not have known of
    zones: tuple | None = None  # as predicted, while bind order holds
    gone: bool = False  # from the API server

    def __post_init__(self):
        self.name, self.uid = self.manifest["metadata"]["name"], self.manifest["metadata"]["uid"]
        self.demand = demand_of(decoded(self.manifest["spec"], PodSpec))

    @property
    def leaving(self):
        return self.gone or "deletionTimestamp" in self.manifest["metadata"]


class World:
    """Each step takes a number with which it makes its choice, and does nothing where it has none to make."""

    def __init__(self, exporter, hardware):
        self.exporter, self.state = exporter, NodeState.idle(hardware)
        self.pods = {}  # the API server's
        self.inbox, self.listed = [], []  # the kubelet's: bound and not yet judged; admitted
        self.pod_events, self.reports, self.binds = deque(), deque(), deque()
        self.kept_promises, self.history = 0, []
        self._serial, self._nrt, self._reported, self._unpolled = itertools.count(), None, [], 0
        self.rig = Rig()
        self.export()
        self.restart()

    # Users and other schedulers

    def create(self, pick, **spec):
        if name := _choose([name for name in NAMES if name not in self.pods], pick // len(SHAPES)):
            containers, inits = SHAPES[pick % len(SHAPES)]
            manifest, serial = pod(name, *containers, init=inits, **{"schedulerName": "numafit"} | spec), self._next()
            manifest["metadata"] |= {"uid": f"uid-{serial}", "creationTimestamp": serial}
            life = self.pods[name] = Life(manifest)
            self._write(life, surprise=bool(spec))
            self.inbox += [life] if spec else []

    def bind_foreign(self, pick):
        self.create(pick, schedulerName="other", node=NODE)

    def delete(self, pick):
        if life := _choose(list(self.pods.values()), pick):
            if life in self.inbox or life in self.listed:
                self._write(life, surprise=True, metadata={"deletionTimestamp": "now"})
            else:
                self._remove(life, surprise=False)

    def force_delete(self, pick):
        if life := _choose(list(self.pods.values()), pick):
            self._remove(life, surprise=life in self.inbox or life in self.listed)

    # The kubelet

    def admit_next(self, _=0):
        if not self.inbox:
            return
        life = self.inbox.pop(0)
        for namesake in [each for each in self.listed if each.name == life.name]:
            self._release(namesake)
        verdict = admit(self.state, life.demand)
        if not isinstance(verdict, Admitted):
            assert not life.promised, f"{life.name} was refused: {verdict}\n" + "\n".join(self.history)
            self._write(life, status={"phase": "Failed", "reason": "TopologyAffinityError"})
            return
        outcome = verdict.outcomes[int(self._next()) % len(verdict.outcomes)]
        self.state, life.holding, life.transient = outcome.state, outcome.holding, outcome.transient
        self.listed.append(life)
        self.kept_promises += life.promised
        if life.promised and life.zones is not None and self.exporter == "numafit":
            zones = self.state.machine.ids(life.holding.zones(self.state.machine))
            assert set(zones) <= set(life.zones), f"{life.name} went to {zones}\n" + "\n".join(self.history)
        self._write(life, status={"phase": "Pending" if life.transient else "Running", "containerStatuses": [{}]})

    def shuffle(self, pick):
        """As in a kubelet that is starting."""
        if len(self.inbox) > 1:
            self.inbox.insert(0, self.inbox.pop(pick % len(self.inbox)))
            self._forget_order()

    def end_init(self, pick):
        if life := _choose([life for life in self.listed if life.transient], pick):
            self.state, life.transient = self.state.release(life.transient), Holding()
            self._write(life, status={"phase": "Running"})

    def complete(self, pick):
        if life := _choose([life for life in self.listed if not life.leaving], pick):
            self._release(life)
            self._write(life, surprise=True, status={"phase": "Succeeded"})

    def stop(self, pick):
        if life := _choose([life for life in self.listed + self.inbox if life.leaving], pick):
            self._stop(life)

    def export(self, _=0):
        machine = self.state.machine
        if self.exporter == "numafit":
            pods = {life.uid: life.holding for life in self.listed if machine.is_zoned(life.demand)}
            maybe_held = {life.uid: life.transient for life in self.listed if life.transient}
            nrt = msgspec.to_builtins(encode(NODE, Report(self.state, pods, maybe_held)))
        else:
            nrt = exported(self.exporter, NODE, machine, [(life.manifest, life.holding) for life in self.listed])
        if nrt != self._nrt:  # the API server announces no write that changes nothing
            self.reports.append(nrt)
        self._nrt, self._reported, self._unpolled = nrt, list(self.listed), 0
        self._unreported = False

    # The scheduler

    def hear_of_pod(self, _=0):
        if self.pod_events:
            manifest, gone, _ = self.pod_events.popleft()
            if gone:
                self.rig.cluster.drop_pod(f"default/{manifest['metadata']['name']}")
            else:
                self.rig.cluster.put_pod(decoded(manifest, Pod))

    def hear_of_report(self, _=0):
        if self.reports:
            self.rig.put_nrt(self.reports.popleft())

    def plan(self, _=0):
        self.rig.cycle.absorb()
        while decision := self.rig.cycle.step():
            self.binds += [(placement, placement.node.news) for placement in decision.attempt.placements]

    def send_bind(self, _=0, fails=False):
        """As the binder does, it judges the pod again if the node has news."""
        if not self.binds:
            return
        placement, evidence = self.binds.popleft()
        info, node, cluster = placement.pod, placement.node, self.rig.cluster
        cluster.review_node(node)
        if not info.assumed:
            return
        fit = placement.fit
        if fit and node.news != evidence:
            fit = node.states and predict(node.ledger.states_before(info), info.demand)
            fails |= not isinstance(fit, Fit)
        life = self.pods.get(info.name)
        if fails or life is None or life.uid != info.uid:
            cluster.withdraw(info)
            return
        life.promised = not any(surprise for _, _, surprise in self.pod_events)
        life.zones = self.state.machine.ids(fit.zones) if fit and self._in_order else None
        self._write(
            life, spec={"nodeName": NODE}, metadata={"annotations": {PLACEMENT_ANNOTATION: str(info.placement)}}
        )
        self.inbox.append(life)

    def fail_bind(self, _=0):
        self.send_bind(fails=True)

    def restart(self, pick=0):
        """A pod that was deleted before the start leaves no trace, so the exporter has had its look since."""
        if self._unreported or any(life.gone for life in self.inbox + self.listed + self._reported):
            return
        now, self.rig = self.rig.now, Rig()
        self.rig.now = now
        self.rig.put_node(PaperNode(NODE, self.state.machine).node())
        self.binds.clear()
        self.reports = deque([self._nrt])
        self.pod_events = deque((copy.deepcopy(self.pods[name].manifest), False, False) for name in sorted(self.pods))
        if pick % 2:
            self.hear_of_report()
        while self.pod_events:
            self.hear_of_pod()
            if pick % 3 == 1:  # a list comes in pages
                self.rig.queue.absorb(self.rig.cluster.review())
        self.hear_of_report()
        self._in_order = True
        if any(life.manifest["spec"]["schedulerName"] == "other" for life in self.pods.values()):
            self._forget_order()

    # Time

    def wait_a_little(self, _=0):
        """Long enough for a kubelet to act on a forced deletion. The watches may still lag."""
        for life in [life for life in self.listed + self.inbox if life.gone]:
            self._stop(life)
        if self._unpolled + 4 > POLL_SECONDS:
            self.catch_up()
        self._pass(4)

    def wait_a_poll(self, _=0):
        self.catch_up()
        self._pass(POLL_SECONDS)

    def catch_up(self, _=0):
        for life in [life for life in self.listed + self.inbox if life.gone]:
            self._stop(life)
        while self.inbox:
            self.admit_next()
        self.export()
        self.hear_all()
        self._in_order = True

    def hear_all(self, _=0):
        while self.pod_events or self.reports:
            self.hear_of_pod()
            self.hear_of_report()

    def submit(self, pick):
        """A pod that is created, planned and bound without delay."""
        self.create(pick)
        while self.pod_events:
            self.hear_of_pod()
        self.plan()
        while self.binds:
            self.send_bind()

    def step(self, name, pick):
        self.history.append(f"{name} {pick}")
        getattr(self, name)(pick)

    def check_that_nothing_leaks(self):
        self._settle()
        node = self.rig.cluster.nodes[NODE]
        assert node.states, f"{node.distrust}\n" + "\n".join(self.history)
        assert not node.states.flights
        assert {info.uid for info in node.pods} == {life.uid for life in self.listed}
        if self.exporter == "numafit":
            assert node.states.settled
            assert node.states.expected.free_cpus == self.state.free_cpus
            assert node.states.expected.free_memory == self.state.free_memory
        has_inits = any(r.role is Role.INIT for life in self.pods.values() for r in life.demand.containers)
        if self.exporter == "numafit" or (not has_inits and self.state.machine.policy.topology == "single-numa-node"):
            for life in self.pods.values():
                if self._is_held_for_zones(life):
                    assert not isinstance(admit(self.state, life.demand), Admitted), "\n".join(self.history)

        for life in list(self.pods.values()):
            self._remove(life, surprise=True)
        self._settle()
        assert node.states.settled and not node.states.uncertainty
        assert node.states.expected == NodeState.idle(node.states.expected.machine)
        assert not node.pods and not node.ledger._entries

    def _is_held_for_zones(self, life):
        info = self.rig.cluster.pods[f"default/{life.name}"]
        entry = self.rig.queue.pool.entries.get(info)
        assert entry or not info.pending
        search = self.rig.planner.placers["numafit"].filters
        fits_totals = all(rule.filter(info)[0] for rule in search if rule.name == "NodeResourcesFit")
        return info.pending and fits_totals and not self.rig.cluster.nodes[NODE].ledger.is_banned(info.demand)

    def _settle(self):
        quiet = 0
        while quiet < 4:
            while any(life.leaving or life.transient for life in self.listed + self.inbox):
                self.admit_next()
                self.stop(0)
                self.end_init(0)
            self.wait_a_poll()
            self.plan()
            quiet = 0 if self.binds or any(life.transient for life in self.listed) else quiet + 1
            while self.binds:
                self.send_bind()

    def _pass(self, seconds):
        self._unpolled += seconds
        self.rig.queue.absorb(self.rig.cluster.review())
        self.rig.now += seconds

    def _next(self):
        return f"{next(self._serial):06}"

    def _forget_order(self):
        self._in_order = False
        for life in self.inbox:
            life.zones = None

    def _stop(self, life):
        if life in self.inbox:
            self.inbox.remove(life)
        else:
            self._release(life)
        if not life.gone:
            self._remove(life, surprise=False)

    def _release(self, life):
        self.listed.remove(life)
        self.state = self.state.release(life.transient).release(life.holding)
        self._unreported = True

    def _remove(self, life, surprise):
        self._write(life, surprise, gone=True)
        life.gone = True
        del self.pods[life.name]

    def _write(self, life, surprise=False, gone=False, **parts):
        """A surprise is one of the exceptions to the promise, for the pods that are bound before it is heard of."""
        if life.gone:
            return
        for part, fields in parts.items():
            life.manifest[part] = life.manifest.get(part, {}) | fields
        self.pod_events.append((dict(life.manifest), gone, surprise))
        for each in self.inbox if surprise else ():
            each.promised = False


STEPS = [
    *("create", "bind_foreign", "delete", "force_delete", "shuffle", "end_init", "complete", "stop", "plan"),
    *("send_bind", "fail_bind", "restart", "wait_a_little", "wait_a_poll", "catch_up", "hear_all", "hear_of_pod"),
    *("delete", "stop", "export", "export", "hear_of_report", "hear_of_report", "admit_next", "admit_next"),
    *("admit_next", "submit", "submit", "submit", "submit"),
]


def _choose(choices, pick):
    return choices[pick % len(choices)] if choices else None
