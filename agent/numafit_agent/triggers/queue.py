"""Collects triggers, the reasons to scan the node again, so that one scan serves many of them."""

import asyncio
from collections.abc import Callable
from enum import Enum, unique

from msgspec import Struct


@unique
class Trigger(Enum):
    """Each has a description, and the seconds for which the scan may wait so that the kubelet can finish its work."""

    ADMITTED = "a pod got its folder", 0.0
    POD = "a pod finished", 0.0
    POD_DELETED = "a pod was deleted", 0.004  # the kubelet hears of it when we do, and needs a moment
    POD_PROGRESS = "a pod was bound or started", 0.1  # ADMITTED usually comes first
    STATE_FILE = "a state file changed", 0.1  # this usually happens in the middle of an admission
    DEVICES = "the device plugins' folder changed", 0.1
    KUBELET = "the kubelet came, went or called", 0.0
    NODE = "the Node changed", 0.0
    HARDWARE = "hardware was plugged or unplugged", 0.1
    NRT = "the NRT was changed by someone else", 0.0
    POLL = "the poll", 0.0
    TOUCH = "a touch of the NRT is due", 0.0
    RETRY = "the last scan failed or found a mismatch", 0.0

    @property
    def delay(self) -> float:
        return self.value[1]


class Batch(Struct, frozen=True):
    triggers: frozenset[Trigger]
    since: float  # when the first of them came


class Triggers:
    def __init__(self, on_prompt: Callable[[Trigger], None] = lambda _: None) -> None:
        self._on_prompt = on_prompt
        self._loop = asyncio.get_running_loop()
        self._pending: set[Trigger] = set()
        self._since = 0.0
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    def prompt(self, trigger: Trigger, after: float | None = None) -> None:
        self._on_prompt(trigger)
        now = self._loop.time()
        if not self._pending - {Trigger.RETRY}:
            self._since = now
        self._pending.add(trigger)
        deadline = now + (trigger.delay if after is None else after)
        if self._timer is None or deadline < self._timer.when():
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(deadline, self._due.set)

    async def wait(self) -> None:
        await self._due.wait()

    def take(self) -> Batch:
        """Removes and returns all the pending triggers. One scan serves them all."""
        only_retry = self._pending == {Trigger.RETRY}
        batch = Batch(frozenset(self._pending), self._loop.time() if only_retry else self._since)
        if self._timer:
            self._timer.cancel()
        self._pending, self._timer = set(), None
        self._due.clear()
        return batch

    async def poll(self, interval: float) -> None:
        self.prompt(Trigger.POLL)
        while interval:
            await asyncio.sleep(interval)
            self.prompt(Trigger.POLL)
