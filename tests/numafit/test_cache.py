from numafit.cache import sized_cache


def counting(capacity):
    calls = []

    @sized_cache(capacity, lambda _result, size, _name: size)
    def function(size, name):
        calls.append(name)

    return function, calls


def test_an_entry_in_use_outlasts_a_stream_of_others():
    function, calls = counting(10)
    for other in range(100):
        function(1, "used")
        function(1, other)
    assert calls.count("used") == 1


def test_few_large_entries_push_out_what_as_many_small_ones_would_not():
    for size, computed in ((1, 1), (100, 2)):
        function, calls = counting(100)
        for name in ("first", "a", "b", "c", "first"):
            function(size, name)
        assert calls.count("first") == computed


def test_clearing_forgets_both_generations():
    function, calls = counting(2)
    for _ in range(2):
        function(1, "older")
        function(1, "newer")
        function.cache_clear()
    assert calls == ["older", "newer"] * 2
