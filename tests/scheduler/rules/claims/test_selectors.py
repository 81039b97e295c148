"""CEL selectors. The differential test compares their answers with kube-scheduler's."""

import pytest

from numafit_scheduler.cache.devices.records import read_device
from numafit_scheduler.cache.devices.selectors import Selector

GPU, OTHER = 'device.attributes["gpu.example.com"]', 'device.attributes["other.example.com"]'


def device(serial="1", model="a100"):
    attributes = {"model": {"string": model}, "serial": {"string": serial}, "firmware": {"version": "1.10.0+b7"}}
    fields = {"name": "d", "attributes": attributes, "capacity": {"memory": {"value": "80Gi"}}}
    return read_device("gpu.example.com", "pool", fields, ())


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (f'{GPU}.model.upperAscii() == "A100"', True),
        (f'cel.bind(gpu, {GPU}, gpu.model.startsWith("h"))', False),
        ('device.capacity["gpu.example.com"].memory == quantity("81920Mi")', True),
        ('device.capacity["gpu.example.com"].memory.sub(1).isLessThan(quantity("80Gi"))', True),
        (f'{GPU}.firmware.isGreaterThan(semver("1.9.0")) && {GPU}.firmware.minor() == 10', True),
        (f'{GPU}.firmware == semver("v1.10", true)', True),
        (f"has({OTHER}.model)", False),
        (f"{OTHER}.?model.orValue(1) == 1", True),
        (f'"other.example.com" in device.attributes && {OTHER}.model == "x"', False),
        (f'{GPU}.colour == "red" || true', True),
    ],
)
def test_an_expression_is_evaluated_as_in_kubernetes(expression, expected):
    assert Selector(expression).matches(device()) is expected


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        (f'{GPU}.colour == "red"', "colour"),
        (f'{OTHER}.model == "x"', "model"),
        (f"{GPU}.model", "not a bool"),
        ('quantity("lots") == quantity("1")', "not a quantity"),
        ("lists.range(1000).all(a, lists.range(1000).all(b, true))", "budget"),
    ],
)
def test_an_error_is_not_taken_for_a_mismatch(expression, words):
    assert words in Selector(expression).matches(device())


def test_a_function_that_is_missing_is_named():
    assert "'isURL'" in Selector('isURL("x")').problem


@pytest.mark.parametrize(
    ("expression", "evaluations"),
    [("device.driver != ''", 1), (f'{GPU}.model == "h100"', 2), (f"size({GPU}) == 3", 20), (f"{GPU}.size () == 3", 20)],
)
def test_it_is_evaluated_once_for_each_device_that_differs_in_what_it_reads(monkeypatch, expression, evaluations):
    selector, calls, evaluate = Selector(expression), [], Selector._evaluate
    monkeypatch.setattr(Selector, "_evaluate", lambda self, each: calls.append(each) or evaluate(self, each))
    devices = [device(str(serial), model) for serial in range(10) for model in ("a100", "h100")] * 2

    assert [selector.matches(each) for each in devices] == [evaluate(selector, each) for each in devices]
    assert len(calls) == evaluations
