"""A watch against scripted answers, for the orders of events that a real API server cannot be made to give."""

import asyncio
import json

import pytest

from numafit.backoff import Backoff
from numafit.kube.client import ApiError
from numafit.kube.objects import POD_GROUPS_PATH, PodGroup
from numafit.kube.watch import Watch

GONE = {"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}


def group(name, version, uid="u", size=1):
    return {"metadata": {"name": name, "uid": uid, "resourceVersion": str(version)}, "spec": {"minMember": size}}


def page(version, *items, more=""):
    return {"metadata": {"resourceVersion": str(version), "continue": more}, "items": items}


def event(kind, *args, **kwargs):
    return {"type": kind, "object": group(*args, **kwargs)}


class Script:
    """Each answer is a page for a list, a list of events for a watch, or an error for either."""

    def __init__(self, *answers, failing=""):
        self._answers, self._failing, self.asked, self.heard = list(answers), failing, [], []
        self.problems = []
        asyncio.run(self._run())

    async def _run(self):
        self._ended = asyncio.Event()
        watch = Watch(
            self,
            POD_GROUPS_PATH,
            PodGroup,
            lambda each: self._hear("put", each.metadata.name),
            lambda key: self._hear("drop", key),
            on_status=lambda: self.problems.append(watch.problem),
        )
        tasks = [asyncio.create_task(work) for work in (watch.run(), self._ended.wait())]
        for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            task.result()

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

    async def request(self, method, path, params, timeout):
        return json.dumps(await self._next(f"list {params.get('continue', '')}".strip())).encode()

    async def lines(self, path, params, timeout):
        events = await self._next(f"watch {params['resourceVersion']}")
        yield []
        yield [json.dumps(each).encode() for each in events]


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


def test_the_objects_of_a_deleted_crd_are_dropped_and_it_is_followed_again_when_it_returns():
    script = Script(page(5, group("a", 1)), ApiError(404, "not found"), page(9, group("b", 8)))

    assert script.heard == ["put a", "drop a", "put b"]
    assert "does not serve podgroups" in script.problems[1]


def test_neither_a_malformed_object_nor_a_failing_owner_stops_the_watch():
    events = [event("ADDED", "odd", 6, size="many"), event("ADDED", "bad", 7), event("DELETED", "bad", 8)]

    script = Script(page(5), [*events, event("ADDED", "good", 9)], failing="bad")

    assert script.heard == ["put bad", "drop bad", "put good"]
