"""Each C parser accepts the same texts as the reference, and reads the same value from them."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from native import reference
from numafit.bits import format_list, mask_of
from numafit_agent._sysfs import ffi, lib

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)

ids = st.integers(0, 200) | st.sampled_from([1023, 1024, 8190, 8191, 8192])
numbers = (ids | st.sampled_from([10**18 - 1, 10**18, 2**63, 2**64])).map(str)
scraps = st.sampled_from(["", ",", "-", " ", "\n", "\0", "\t", "0", "f", "F", "+", "_", "\xff", "kB", "MemTotal:"])


@st.composite
def near(draw, texts):
    """Good text, good text with a flaw, or garbage."""
    text = draw(texts)
    for _ in range(draw(st.integers(0, 2))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(scraps) + text[at + draw(st.integers(0, 1)) :]
    return text.encode("latin-1") if draw(st.integers(0, 9)) < 9 else draw(st.binary())


def call(parser, text, *arguments):
    # A digit follows the text, so a parser that reads past the end gives another answer.
    buffer = ffi.new("char[]", text + b"7")
    return parser({"at": buffer, "size": len(text)}, *arguments)


def c_set(parser, text, *arguments):
    found = ffi.new("nf_idset *")
    if not call(parser, text, *arguments, found):
        return None
    return sum(word << 64 * index for index, word in enumerate(found.words))


def c_number(parser, text, *arguments):
    found = ffi.new("int64_t *")
    return found[0] if call(parser, text, *arguments, found) else None


def expected(parser, *arguments):
    try:
        return parser(*arguments)
    except ValueError:
        return None


@seeded
@given(st.sets(st.integers(0, 300) | st.integers(0, 8191)))
def test_any_set_is_read_back_as_a_list_and_as_a_mask(members):
    mask = mask_of(members)
    words = ",".join(f"{mask >> shift & 0xFFFFFFFF:08x}" for shift in range(8160, -1, -32))
    assert c_set(lib.nf_parse_list, format_list(mask).encode(), 8192) == mask
    assert c_set(lib.nf_parse_map, words.encode()) == mask


ranges = numbers | st.tuples(ids, ids).map(lambda ends: f"{min(ends)}-{max(ends)}")


@seeded
@given(near(st.lists(ranges, max_size=4).map(",".join)), st.sampled_from([1024, 8192]))
@example(b"0-8191\n\0", 8192)
@example(b"0-8192", 8192)
@example(b"3-2", 8192)
def test_lists(text, limit):
    assert c_set(lib.nf_parse_list, text, limit) == expected(reference.parse_list, text, limit)


@seeded
@given(near(st.lists(st.text("0189af", min_size=1, max_size=9), max_size=5).map(",".join)))
@example(b"1" + b",0" * 256)
@example(b"0,80000000" + b",0" * 255)
def test_masks(text):
    assert c_set(lib.nf_parse_map, text) == expected(reference.parse_map, text)


@seeded
@given(near(numbers | numbers.map("-{}".format)))
def test_integers(text):
    assert c_number(lib.nf_parse_integer, text) == expected(reference.parse_integer, text)


@seeded
@given(near(st.lists(numbers, max_size=5).map(" ".join)))
@example(b" 10" * 1024)
@example(b" 10" * 1025)
def test_distances(text):
    row, count = ffi.new("int64_t[]", lib.NF_MAX_ZONES), ffi.new("int *")
    found = list(row[0 : count[0]]) if call(lib.nf_parse_distances, text, row, count) else None
    assert found == expected(reference.parse_distances, text)


@seeded
@given(near(numbers.map("\nNode 0 MemTotal:  {} kB\n".format)))
def test_meminfo(text):
    assert c_number(lib.nf_parse_memtotal, text) == expected(reference.parse_memtotal, text)


@pytest.mark.parametrize(("prefix", "suffix"), [("cpu", ""), ("hugepages-", "kB")])
@seeded
@given(st.data())
def test_names(prefix, suffix, data):
    name = data.draw(near(numbers.map(lambda number: prefix + number + suffix)))
    found = c_number(lib.nf_parse_name, name, prefix.encode(), suffix.encode())
    assert found == reference.parse_name(name.decode("latin-1"), prefix, suffix)
