"""A watch against scripted answers, for the orders of events that a real API server cannot be made to give."""

import asyncio
import itertools
import json
import sys
from types import SimpleNamespace

import pytest

from numafit.backoff import Backoff
from numafit.kube import watch as watching
from numafit.kube.client import ApiError
from numafit.kube.objects import POD_GROUPS_PATH, PODS_PATH, Pod, PodGroup
from numafit.kube.watch import Watch

GONE = {"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}
NOT_FOUND = ApiError(404, "not found")
NO_GROUPS = {"groups": []}
THE_GROUP = {"groups": [{"versions": [{"groupVersion": "scheduling.x-k8s.io/v1alpha1"}]}]}


def group(name, version, uid="u", size=1):
    return {"metadata": {"name": name, "uid": uid, "resourceVersion": str(version)}, "spec": {"minMember": size}}


def page(version, *items, more=""):
    return {"metadata": {"resourceVersion": str(version), "continue": more}, "items": items}


def event(kind, *args, **kwargs):
    return {"type": kind, "object": group(*args, **kwargs)}


class Script:
    """Each answer is a page for a list, a list of events for a watch, or an error for either.

    The text "RAW" in an answer stands for the bytes `raw`.
    """

    def __init__(self, *answers, failing="", path=POD_GROUPS_PATH, kind=PodGroup, raw=b"", **options):
        self._answers, self._failing, self.asked, self.heard = list(answers), failing, [], []
        self.problems, self.turns = [], []  # the second has how much was heard at each turn of the event loop
        self._path, self._kind, self._raw, self._options = path, kind, raw, options
        asyncio.run(self._run())

    async def _run(self):
        self._ended = asyncio.Event()
        watch = self.watch = Watch(
            self,
            self._path,
            self._kind,
            lambda each: self._hear("put", each.metadata.name),
            lambda key: self._hear("drop", key),
            on_status=lambda: self.problems.append(watch.problem),
            **self._options,
        )
        tasks = [asyncio.create_task(work) for work in (watch.run(), self._count_turns())]
        for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            task.result()

    async def _count_turns(self):
        while not self._ended.is_set():
            self.turns.append(len(self.heard))
            await asyncio.sleep(0)
        self.turns.append(len(self.heard))

    def _encode(self, answer):
        return json.dumps(answer).encode().replace(b'"RAW"', self._raw)

    def _hear(self, what, name):
        self.heard.append(f"{what} {name}")
        if name == self._failing:
            raise KeyError(name)

    async def _next(self, question):
        self.asked.append(question)
        if not self._answers:
            self._ended.set()
            await asyncio.Future()
        if isinstance(answer := self._answers.pop(0), ApiError):
            raise answer
        return answer

    async def request(self, method, path, params=None, **_):
        return self._encode(await self._next(f"list {params.get('continue', '')}".strip() if params else path))

    async def lines(self, path, params, *_):
        events = await self._next(f"watch {params['resourceVersion']}")
        yield []
        yield [self._encode(each) for each in events]


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(Backoff, "delay", lambda self: 0)


def test_a_watch_resumes_from_its_last_event_or_bookmark():
    script = Script(page(5), [event("ADDED", "a", 6)], ApiError(0, "reset"), [event("BOOKMARK", "", 9)])

    assert script.asked == ["list", "watch 5", "watch 6", "watch 6", "watch 9"]
    assert script.heard == ["put a"]


def test_a_list_after_410_gives_only_what_has_changed():
    before = page(5, group("same", 1), group("changed", 2), group("deleted", 3), group("replaced", 4))
    after = page(9, group("same", 1), group("changed", 6), group("replaced", 8, uid="new"))

    script = Script(before, [GONE], after)

    assert script.asked == ["list", "watch 5", "list", "watch 9"]
    assert script.heard[4:] == ["put changed", "drop replaced", "put replaced", "drop deleted"]


def test_a_watch_that_reopens_only_to_say_410_is_not_current_until_it_has_listed():
    script = Script(page(5), ApiError(0, "refused"), [GONE], page(9))

    assert [bool(problem) for problem in script.problems] == [False, True, True, False]


def test_a_list_whose_next_page_has_expired_starts_again_and_drops_nothing_meanwhile():
    first = page(5, group("a", 1), more="token")

    script = Script(first, ApiError(410, "expired"), first, page(5, group("b", 2)))

    assert script.asked == ["list", "list token", "list", "list token", "watch 5"]
    assert script.heard == ["put a", "put b"]


@pytest.mark.parametrize(
    "discovery",
    [[NO_GROUPS], [THE_GROUP, {"resources": [{"name": "elasticquotas"}]}], [ApiError(403, "forbidden")]],
    ids=["the group has gone", "the group has other kinds", "discovery is forbidden"],
)
def test_the_objects_of_a_deleted_crd_are_dropped_and_it_is_followed_again_when_it_returns(discovery):
    script = Script(page(5, group("a", 1)), NOT_FOUND, *discovery, NOT_FOUND, page(9, group("b", 8)))

    assert script.heard == ["put a", "drop a", "put b"]
    assert "does not serve podgroups" in script.problems[-3]
    assert script.problems[-2] == "podgroups have not been listed yet"  # so nobody acts on the first page alone
    assert script.asked[-3:] == ["list", "list", "watch 9"]


@pytest.mark.parametrize(
    ("options", "discovery"),
    [
        ({"path": PODS_PATH}, []),
        ({"optional": False}, []),
        ({}, [NOT_FOUND]),
        ({}, [{"welcome": "to the proxy"}]),
        ({}, [THE_GROUP, NOT_FOUND]),
        ({}, [THE_GROUP, {"resources": [{"name": "podgroups"}]}]),
    ],
)
def test_a_404_that_the_api_server_does_not_confirm_drops_nothing(options, discovery):
    script = Script(page(5, group("a", 1)), NOT_FOUND, *discovery, **options)

    assert (script.heard, script.asked[-1], script.watch.served) == (["put a"], "watch 5", True)
    assert script.watch.problem.endswith(": not found")


def test_neither_a_malformed_object_nor_a_failing_owner_stops_the_watch():
    events = [event("ADDED", "odd", 6, size="many"), event("ADDED", "bad", 7), event("DELETED", "bad", 8)]

    script = Script(page(5), [*events, event("ADDED", "good", 9)], failing="bad")

    assert script.heard == ["put bad", "drop bad", "put good"]


def test_an_owner_that_fails_on_a_malformed_object_does_not_stop_the_watch():
    events = [event("ADDED", "odd", 6, size="many"), event("ADDED", "good", 7)]

    script = Script(page(5), events, malformed=lambda metadata, problem: 1 / 0)

    assert script.heard == ["put good"]


ODD_VALUES = {
    "deep objects": b'{"f:a":' * 9990 + b"{}" + b"}" * 9990,
    "deep arrays": b"[" * 9990 + b"]" * 9990,
    "half of a surrogate pair": b'"\\ud800"',
    "not UTF-8": b'"\xff"',
    "a number": b"1e999",
}


@pytest.mark.parametrize("raw", ODD_VALUES.values(), ids=ODD_VALUES)
@pytest.mark.parametrize("field", [{"managedFields": ["RAW"]}, {"labels": {"a": "RAW"}}], ids=["unread", "read"])
def test_a_pod_is_followed_from_list_to_deletion_whatever_its_metadata_holds(field, raw):
    def pod(version):
        return {"metadata": {"name": "odd", "uid": "u", "resourceVersion": str(version)} | field}

    events = [{"type": "MODIFIED", "object": pod(6)}, {"type": "DELETED", "object": pod(7)}]

    script = Script(page(5, pod(1)), events, path=PODS_PATH, kind=Pod, raw=raw)

    assert script.heard == ["put odd", "put odd", "drop odd"]
    assert (script.asked, script.problems) == (["list", "watch 5", "watch 7"], [""])


def test_an_object_is_read_at_each_depth_around_the_recursion_limit():
    def nested(depth):
        each = group(f"g{depth}", depth)
        return json.dumps(each | {"extra": "RAW"}).replace('"RAW"', "[" * depth + "]" * depth).encode()

    for depth in range(sys.getrecursionlimit() - 100, sys.getrecursionlimit()):
        assert Script(page(5, "RAW"), raw=nested(depth)).heard == [f"put g{depth}"]


@pytest.mark.parametrize("odd", [None, [], {"metadata": 7}, {"metadata": {"name": 7}}])
def test_an_object_without_a_name_is_passed_over(odd):
    events = [{"type": "ADDED", "object": odd}, {"type": "DELETED", "object": odd}]

    script = Script(page(5, odd, group("good", 1)), events)

    assert (script.heard, script.asked) == (["put good"], ["list", "watch 5", "watch 5"])


def test_a_page_a_flood_of_events_and_a_mass_deletion_all_give_way_to_other_tasks(monkeypatch):
    ticks = itertools.count()  # so that each object seems to take at least a millisecond
    monkeypatch.setattr(watching, "time", SimpleNamespace(monotonic=lambda: next(ticks) / 1000), raising=False)
    flood = [event("ADDED", f"new{index}", index) for index in range(500)]

    script = Script(page(5, *(group(f"old{index}", 1) for index in range(500))), [*flood, GONE], page(900))

    assert len(script.heard) == 2000
    assert max(after - before for before, after in itertools.pairwise(script.turns)) <= 20


def test_a_resumed_watch_is_not_current_while_it_works_through_what_it_missed(monkeypatch):
    monkeypatch.setattr(watching, "CATCH_UP_SECONDS", 0)
    monkeypatch.setattr(watching, "TURN_SECONDS", 0)
    missed = [event("ADDED", f"g{index}", index) for index in range(50)]

    script = Script(page(5), ApiError(0, "reset"), [*missed, GONE])

    assert [bool(problem) for problem in script.problems] == [False, True, True]
