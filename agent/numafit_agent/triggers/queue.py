"""Coalesces the many reasons to look at the kubelet again into few looks."""

import asyncio
from collections.abc import Callable
from enum import Enum, unique

from msgspec import Struct


@unique
class Trigger(Enum):
    """Each has a label, and the seconds that a look may be put off for it in the hope of a better moment."""

    ADMITTED = "a pod got its folder", 0.0
    POD = "a pod finished", 0.0
    POD_DELETED = "a pod was deleted", 0.004  # the kubelet hears of it when we do, and needs a moment
    POD_PROGRESS = "a pod was bound or started", 0.1  # its folder usually tells first
    STATE_FILE = "a state file changed", 0.1  # usually in mid-admission
    DEVICES = "the device plugins' folder changed", 0.1
    KUBELET = "the kubelet came, went or called", 0.0
    NODE = "the Node changed", 0.0
    HARDWARE = "hardware was plugged or unplugged", 0.1
    NRT = "the NRT was changed by someone else", 0.0
    POLL = "the poll", 0.0
    TOUCH = "a touch of the NRT is due", 0.0
    RETRY = "the last look was not final", 0.0

    @property
    def patience(self) -> float:
        return self.value[1]


class Batch(Struct, frozen=True):
    triggers: frozenset[Trigger]
    since: float  # when the first came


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
        deadline = now + (trigger.patience if after is None else after)
        if self._timer is None or deadline < self._timer.when():
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(deadline, self._due.set)

    async def wait(self) -> None:
        await self._due.wait()

    def take(self) -> Batch:
        """Everything that has come so far: one look answers it all."""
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
