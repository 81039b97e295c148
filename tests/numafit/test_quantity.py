import pytest
from hypothesis import given
from hypothesis import strategies as st

from numafit.quantity import format_binary, format_rounded, parse_milli, parse_whole
from numafit.resources import hugepages, is_extended, is_memory


@pytest.mark.parametrize(
    ("quantity", "milli"),
    [
        ("2", 2000),
        (2, 2000),
        (0.1, 100),
        ("500m", 500),
        (".5", 500),
        ("+1.", 1000),
        ("-1500m", -1500),
        ("1k", 10**6),
        ("1Ki", 1024000),
        ("1.5Gi", 1500 << 30),
        ("12e6", 12 * 10**9),
        ("1E-3", 1),
        ("1E", 10**21),
        ("1n", 1),
        ("1001u", 2),
    ],
)
def test_a_quantity_is_read_in_thousandths_rounded_up(quantity, milli):
    assert parse_milli(quantity) == milli


def test_whole_units_are_rounded_up_and_exact_beyond_a_float():
    assert parse_whole("1.1Gi") == 1181116007
    assert parse_whole("1m") == 1
    assert parse_whole("9007199254740993") == 9007199254740993


@pytest.mark.parametrize("text", ["", "Gi", "1 Gi", "1gi", "1K", "1GiB", "1e", "1e999999999", "0x10", "\u0663", "nan"])
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="such as 2, 500m or 16Gi"):
        parse_whole(text)


@given(st.integers(0, 1 << 20), st.integers(0, 42))
def test_the_exact_form_reads_back(count, shift):
    assert parse_whole(format_binary(count << shift)) == count << shift


@pytest.mark.parametrize(("size", "text"), [(0, "0"), (1023, "1023"), (1536 << 20, "1.5Gi"), ((2 << 30) - 1, "1.9Gi")])
def test_the_form_for_people_never_overstates(size, text):
    assert format_rounded(size) == text


def test_resources_are_told_apart_by_name():
    assert (hugepages(2 << 20), hugepages(1 << 30)) == ("hugepages-2Mi", "hugepages-1Gi")
    names = ("cpu", "memory", "hugepages-2Mi", "ephemeral-storage", "nvidia.com/gpu", "kubernetes.io/batch")
    assert list(filter(is_memory, names)) == ["memory", "hugepages-2Mi"]
    assert list(filter(is_extended, names)) == ["nvidia.com/gpu"]
