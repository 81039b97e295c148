"""A rule with its own objects, events and picks needs nothing outside its own code but a place in RULES."""

from enum import auto

import pytest

from numafit.kube.objects import Metadata, Object
from numafit_scheduler.cache.cluster import Index
from numafit_scheduler.cache.events import Event, EventKind
from numafit_scheduler.cache.hooks import Assumption, Feed
from numafit_scheduler.framework.rule import Rejection, Rule
from numafit_scheduler.rules import RULES
from tests.scheduler.rig import Rig, guaranteed

PATH = "/apis/example.com/v1/licences"


class LicenceEvent(EventKind):
    ADDED = auto()


class Licences(Index):
    def __init__(self, cluster):
        super().__init__(cluster)
        self.free = set()

    def feeds(self):
        return [Feed(PATH, Object, self.put, self.free.discard)]

    def put(self, licence):
        self.free.add(licence.metadata.name)
        self.cluster.announce(Event(LicenceEvent.ADDED))


class Picked(Assumption):
    def __init__(self, free):
        self.free, self.name = free, min(free)

    def assume(self):
        self.free.remove(self.name)

    def forget(self):
        self.free.add(self.name)


class Licensed(Rule):
    name, optional, assumes, is_local = "Licensed", False, True, False
    event_kinds = frozenset({LicenceEvent.ADDED})

    def __init__(self, cluster, args):
        super().__init__(cluster, args)
        self.free = cluster.index(Licences).free

    def confirm(self, pod, node):
        return Picked(self.free) if self.free else Rejection("no licence is free")


@pytest.fixture
def rig(monkeypatch):
    monkeypatch.setattr("numafit_scheduler.planning.placer.RULES", (Licensed, *RULES))
    rig = Rig()
    rig.add_node("n")
    return rig


def add_licence(rig, name):
    (feed,) = (feed for feed in rig.cluster.feeds() if feed.path == PATH)
    feed.put(Object(Metadata(name=name)))


def test_its_own_event_wakes_the_pod_that_it_rejected(rig):
    rig.create(guaranteed("p"))
    assert rig.schedule() == {}
    assert "no licence is free" in rig.message("p")

    add_licence(rig, "one")
    assert rig.step(bind=False) == {"p": "n"}
    assert [picked.name for picked in rig.cluster.assumptions[rig.info("p")]] == ["one"]


def test_what_it_picked_is_given_back_when_a_gang_does_not_fit_or_a_bind_fails(rig):
    free = rig.cluster.index(Licences).free
    add_licence(rig, "one")
    rig.add_group("g", 2)
    rig.create(guaranteed("m0", group="g"), guaranteed("m1", group="g"))
    assert (rig.schedule(), free) == ({}, {"one"})

    add_licence(rig, "two")
    rig.now += 1
    assert (rig.step(bind=False), free) == ({"m0": "n", "m1": "n"}, set())
    rig.cluster.withdraw(rig.info("m1"))
    assert len(free) == 1
