"""Evaluates a CEL selector, once for each device that is distinct in what the selector reads.

The library bounds the cost: an expression may nest 32 deep, and its loops may take 10,000 turns in all.
"""

import re
from collections.abc import Hashable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from numafit_scheduler.cache.devices.records import Device, Value

MAX_REMEMBERED = 1 << 14  # answers, for each selector
_MAX_UNKNOWN_DOMAINS = 16

_NAME = r"""(?:\.(\w+)(?!\w|\s*[(/])|\[["']([\w./-]+)["']\])"""
_PLAIN_READ = re.compile(rf"device\.(?:driver\b|(attributes|capacity){_NAME}{_NAME})")
_UNSHARED = {"allowMultipleAllocations": False}  # a device that allows them is not allocated anyway
_MISSING_KEY = re.compile(r'Key not found in map : "?([^"]*)"?')


class Selector:
    def __init__(self, expression: str) -> None:
        from numafit_scheduler.cache.devices import cel

        self._cel, self.problem = cel, ""
        try:
            self._program = cel.environment().compile(expression)
        except RuntimeError as error:
            self.problem = f"has a selector that numafit cannot compile: {_first_line(error)}"
        self._reads = _plain_reads(expression)
        self._answers: dict[Hashable, bool | str] = {}

    def matches(self, device: Device) -> bool | str:
        """A string says what has gone wrong."""
        if self._reads is None:
            key: Hashable = device.id[0], *device.attributes.items(), None, *device.capacity.items()
        else:
            key = device.id[0], *(getattr(device, part).get(name) for part, name in self._reads)
        if (answer := self._answers.get(key)) is None:
            if len(self._answers) == MAX_REMEMBERED:
                self._answers.clear()
            try:
                answer = self._evaluate(device)
            except (RuntimeError, ValueError) as error:
                answer = _first_line(error)
            self._answers[key] = answer
        return answer

    def _evaluate(self, device: Device) -> bool | str:
        """In Kubernetes an unknown domain is an empty map. The library has no such default, so we add one."""
        attributes, capacity = self._by_domain(device.attributes), self._by_domain(device.capacity)
        data = {"device": {"driver": device.id[0], "attributes": attributes, "capacity": capacity} | _UNSHARED}
        for _ in range(_MAX_UNKNOWN_DOMAINS):
            result = self._program.eval(data=data)
            if isinstance(value := result.value(), bool):
                return value
            if result.type().name() != "ERROR":
                return "its result is not a bool"
            missing = _MISSING_KEY.search(value)
            if not missing or (missing[1] in attributes and missing[1] in capacity):
                break
            attributes.setdefault(missing[1], {})
            capacity.setdefault(missing[1], {})
        return _first_line(value)

    def _by_domain(self, values: dict[str, Value]) -> dict[str, dict[str, Any]]:
        domains: dict[str, dict[str, Any]] = {}
        for full_name, (kind, value) in values.items():
            domain, _, name = full_name.partition("/")
            convert = {"version": self._cel.semver, "value": self._cel.quantity}.get(kind)
            plain = list(value) if isinstance(value, tuple) else value
            with suppress(ValueError):  # a malformed value fails only the selectors that read it
                domains.setdefault(domain, {})[name] = convert(str(value)) if convert else plain
        return domains


@lru_cache(1024)
def selector_of(expression: str) -> Selector:
    return Selector(expression)


def uncompiled(expressions: tuple[str, ...]) -> str:
    """The problem of the first that cannot be compiled, if any."""
    return next(filter(None, (selector_of(expression).problem for expression in expressions)), "")


def _plain_reads(expression: str) -> list[tuple[str, str]] | None:
    """The attributes and capacities that it reads. None unless it names each of them outright."""
    reads = _PLAIN_READ.findall(expression)
    if len(reads) != len(re.findall(r"\bdevice\b", expression)):
        return None
    return [(part, f"{a or b}/{c or d}") for part, a, b, c, d in reads if part]


def _first_line(error: object) -> str:
    return re.sub(r"^(?:[A-Z_]+: |<input>:)+", "", str(error).partition("\n")[0])[:200]
