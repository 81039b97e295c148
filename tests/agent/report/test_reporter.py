"""What is reported, and what is held back, while List, the state files and the pod watch disagree."""

import msgspec
import pytest
from msgspec.structs import replace

from numafit.nrt import Nrt, decode
from numafit.zones import Holding, Share
from numafit_agent.options import AgentOptions
from numafit_agent.report.build import DEPARTED
from numafit_agent.report.reporter import Reporter
from testbed import container
from tests.agent.snapshots import GIB, allocation, known, snapshot

ONE = {"app": allocation("4", 1)}
TWO = {"app": allocation("5-6", 2)}


class Scene:
    """Shows a reporter one snapshot after another."""

    def __init__(self):
        self.now = 100.0
        self._reporter = Reporter(AgentOptions(hostname="n1"), frozenset())

    def look(self, shown, after=0.0):
        self.now += after
        return self._reporter.draft(shown, self.now)


@pytest.fixture
def scene():
    return Scene()


def free(look):
    state = look.report.state
    return state.amounts(1)["cpu"].available, tuple(size // GIB for size in state.free_memory[0])


def test_a_pod_counts_once_it_has_its_folder(scene):
    parts = {"listed": {"a": [ONE]}, "api": {"a": known("A")}, "recorded": {"A": ONE}}
    assert scene.look(snapshot(**parts)).held_back
    look = scene.look(snapshot(**parts, folders=["A"]))
    assert (look.held_back, look.again_in, list(look.report.pods)) == (False, None, ["A"])


def test_an_admission_that_never_ends_is_published_as_maybe_held(scene):
    stuck = snapshot({"a": [ONE]}, {"a": known("A")}, {"A": ONE})
    assert scene.look(stuck).held_back
    assert scene.look(stuck, after=9).held_back
    look = scene.look(stuck, after=2)
    assert (look.held_back, look.report.pods, list(look.report.maybe_held)) == (False, {}, ["default/a"])
    assert free(look) == (3, (8, 7))


def test_a_slow_admission_does_not_keep_back_the_news_of_other_pods(scene):
    """The scheduler stops trusting a report that misses a running pod for too long."""
    both = snapshot({"a": [ONE], "b": [TWO]}, {"a": known("A"), "b": known("B")}, {"A": ONE, "B": TWO}, folders=["A"])
    assert scene.look(both).held_back
    look = scene.look(both, after=1.1)
    assert (look.held_back, list(look.report.pods), free(look)) == (False, ["A"], (1, (8, 5)))


def test_without_folders_a_pod_is_whole_when_each_container_has_its_share(scene):
    api = {"a": known("A", *(container(name, cpu=1, memory="1Gi") for name in "xy"))}
    half = snapshot({"a": [{"x": allocation("4", 1), "y": allocation("5")}]}, api, folders=None)
    assert scene.look(half).report.pods == {}
    whole = snapshot({"a": [{"x": allocation("4", 1), "y": allocation("5", 1)}]}, api, folders=None)
    assert list(scene.look(whole).report.pods) == ["A"]


def test_a_deleted_pod_counts_until_the_kubelet_drops_it(scene):
    """In the fingerprint too, or scheduler-plugins would take the report for current."""
    before = scene.look(snapshot({"a": [ONE]}, {"a": known("A")}, {"A": ONE}, folders=["A"]))
    look = scene.look(snapshot({"a": [ONE]}, {}, {"A": ONE}, folders=["A"]))
    assert look.nrt == before.nrt
    assert look.again_in < 0.05  # no event will tell
    assert free(scene.look(snapshot({}, {}, {"A": ONE}, folders=["A"]))) == (4, (8, 8))


def test_a7_ids_that_two_listed_pods_share_are_charged_once(scene):
    held = {"app": allocation("4-6", 6)}
    api = {"done": known("D", finished=True), "live": known("L", admitted=True)}
    assert free(scene.look(snapshot({"done": [held], "live": [held]}, api))) == (1, (8, 2))


def test_of_two_listed_pods_with_one_name_the_recorded_one_gets_the_uid(scene):
    look = scene.look(snapshot({"web-0": [ONE, TWO]}, {"web-0": known("NEW", admitted=True)}, {"OLD": ONE, "NEW": TWO}))
    assert {uid: held.cpus for uid, held in look.report.pods.items()} == {"OLD": 0x10, "NEW": 0x60}


def test_a_successor_is_not_mistaken_for_the_finished_pod_whose_name_it_took(scene):
    """The kubelet has admitted the new pod, and our pod watch still shows the old one."""
    look = scene.look(snapshot({"web-0": [TWO]}, {"web-0": known("OLD", finished=True)}, {"NEW": TWO}))
    assert (list(look.report.pods), free(look)) == (["NEW"], (2, (8, 6)))


def test_a_finished_pod_is_not_mistaken_for_a_gone_pod_that_held_the_same(scene):
    alike = {"app": allocation(gib=1)}
    look = scene.look(snapshot({"job": [alike]}, {"job": known("J", finished=True)}, {"GONE": alike, "J": alike}))
    assert (look.held_back, free(look)) == (False, (4, (8, 8)))


def test_state_files_that_go_on_contradicting_list_make_the_report_inexact(scene):
    contradiction = snapshot({"a": [ONE]}, {"a": known("A", admitted=True)}, {"A": TWO})
    assert scene.look(contradiction).held_back
    look = scene.look(contradiction, after=2)
    assert (look.held_back, free(look)) == (False, (3, (8, 7)))
    assert "default/a" in look.report.inexact


WIDE = {"app": allocation("4", 10, zones=(0, 1))}
WIDE_POD = {"listed": {"wide": [WIDE]}, "api": {"wide": known("W", admitted=True)}}


def test_a_gone_pods_block_is_released_from_the_table_as_the_kubelet_will(scene):
    recorded = {"W": WIDE, "GONE": {"app": allocation(gib=3, zones=(0, 1))}}
    assert free(scene.look(snapshot(**WIDE_POD, recorded=recorded, table=(0, 3), blocks=(2, 2))))[1] == (3, 3)


def test_a_memory_table_that_is_ahead_of_its_entries_is_waited_for(scene):
    """The kubelet writes the file once for each."""
    ahead = snapshot(**WIDE_POD, recorded={"W": WIDE}, table=(0, 5), blocks=(2, 2))
    assert scene.look(ahead).held_back
    look = scene.look(ahead, after=2)
    assert (look.held_back, free(look)[1]) == (False, (0, 0))
    assert "memory_manager_state" in look.report.inexact


def test_memory_that_the_table_has_lost_is_not_free_even_for_the_moment_of_a_write(scene):
    def lost(blocks):
        return snapshot({"a": [ONE]}, {"a": known("A", admitted=True)}, {"A": ONE}, table=(5, 7), blocks=blocks)

    look = scene.look(lost((0, 1)))
    assert (look.held_back, look.report.inexact, free(look)[1]) == (False, "", (5, 7))
    assert scene.look(lost((0, 2))).held_back


def test_lost_memory_stays_used_when_the_state_files_disagree_with_list(scene):
    odd = snapshot({"a": [ONE]}, {"a": known("A", admitted=True)}, {"A": TWO}, table=(5, 6), blocks=(0, 1))
    scene.look(odd)
    look = scene.look(odd, after=2)
    assert (look.held_back, free(look)[1]) == (False, (5, 6))


def test_what_the_order_of_releases_may_lose_is_maybe_held(scene):
    recorded = {"WIDE": {"app": allocation(gib=2, zones=(0, 1))}, "NARROW": {"app": allocation(gib=3, zones=(0,))}}
    look = scene.look(snapshot({}, recorded=recorded, table=(5, 6), blocks=(2, 1)))
    assert (look.held_back, look.report.inexact, free(look)[1]) == (False, "", (8, 6))
    assert look.report.maybe_held == {DEPARTED: Holding(memory=(Share("memory", 0b10, 2 * GIB),))}
    assert decode(msgspec.convert(msgspec.to_builtins(look.nrt), Nrt)) == look.report


def test_a_cpu_that_an_arriving_pod_was_given_too_is_not_free(scene):
    api = {"a": known("A", admitted=True), "b": known("B")}
    arriving = snapshot({"a": [ONE]}, api, {"A": ONE, "B": {"app": allocation("4-5")}})
    uneven = replace(arriving.hardware, cores=(0b1, 0b10, 0b1100, 0b110000, 0b11000000))
    assert free(scene.look(replace(arriving, hardware=uneven)))[0] == 3


def test_blocks_in_single_zones_need_no_table(scene):
    look = scene.look(snapshot({"a": [ONE]}, {"a": known("A", admitted=True)}, {"A": ONE}))
    assert (look.held_back, look.report.inexact, free(look)[1]) == (False, "", (8, 7))
