import pytest
from hypothesis import given
from hypothesis import strategies as st

from numafit.bits import MAX_ID, format_list, ids_of, lowest, mask_of, parse_list, union

id_sets = st.sets(st.integers(0, 200))


@pytest.mark.parametrize(
    ("text", "ids"), [("", []), ("0", [0]), ("0-3,8", [0, 1, 2, 3, 8]), ("63-64", [63, 64]), (str(MAX_ID), [MAX_ID])]
)
def test_the_kernels_list_format_is_read_and_written(text, ids):
    assert list(ids_of(parse_list(text))) == ids
    assert format_list(mask_of(ids)) == text


@pytest.mark.parametrize("text", ["3-1", "1,", ",", "-1", "1-", "a", "1 ,2", "1\n", "\u0663", "0-16384", "9" * 5000])
def test_anything_else_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match="such as 0-3,8"):
        parse_list(text)


@given(id_sets)
def test_any_set_survives_being_written_and_read(ids):
    assert list(ids_of(parse_list(format_list(mask_of(ids))))) == sorted(ids)


@given(id_sets, st.integers(0, 20))
def test_lowest_takes_the_first_members(ids, count):
    assert list(ids_of(lowest(mask_of(ids), count))) == sorted(ids)[:count]


@given(st.lists(id_sets))
def test_union_is_that_of_sets(sets):
    assert set(ids_of(union(map(mask_of, sets)))) == set().union(*sets)
