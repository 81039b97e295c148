"""A cache for pure functions that is bounded by the size of its entries, and not by their number.

One pod can be a thousand times as large as another, so a stream of huge pods would fill an `lru_cache` with gigabytes.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])
_MISSING = object()


def sized_cache(capacity: int, weigh: Callable[..., int]) -> Callable[[_Function], _Function]:
    """`weigh(result, *arguments)` gives the size of an entry, in the unit of `capacity`.

    Entries are kept in two generations. When the newer one has reached half the capacity the older one is dropped, so
    an entry stays for as long as it is used once in each generation. Calls with keywords are not cached.
    `cache_clear()` and `__wrapped__` are as with `lru_cache`.
    """

    def decorate(function: _Function) -> _Function:
        newer: dict[tuple[Any, ...], Any] = {}
        older: dict[tuple[Any, ...], Any] = {}
        weight = 0

        @wraps(function)
        def cached(*arguments: Any, **keywords: Any) -> Any:
            nonlocal newer, older, weight
            if keywords:
                return function(*arguments, **keywords)
            if (result := newer.get(arguments, _MISSING)) is not _MISSING:
                return result
            if (result := older.get(arguments, _MISSING)) is _MISSING:
                result = function(*arguments)
            if 2 * weight >= capacity:
                newer, older, weight = {}, newer, 0
            newer[arguments] = result
            weight += weigh(result, *arguments)
            return result

        def cache_clear() -> None:
            nonlocal newer, older, weight
            newer, older, weight = {}, {}, 0

        vars(cached).update(cache_clear=cache_clear)
        return cast(_Function, cached)

    return decorate
