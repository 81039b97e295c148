"""Repairs JSON that Go reads and msgspec refuses.

The API server accepts values that are nested 10,000 deep, and whoever may create an object can put one in its
`metadata.managedFields`. msgspec gives up at Python's recursion limit, even in a field that it only skips.
"""

import re
from collections.abc import Iterator

KEPT_DEPTH = 64  # the deepest field that numafit reads is about 15 levels down

# Everything up to the next bracket that is outside a string. It matches at any position, so a scan is linear.
_NEXT_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.?)*+"?)*+(?:([\[{])|([\]}])|\Z)', re.DOTALL)
_OPENS, _CLOSES = 1, 2
# The escapes that are right come first, so that no part of them is taken for half of a surrogate pair.
_LONE_SURROGATE = re.compile(r"(\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)
_FIELD_SET = re.compile(rb'(?<!\\)"fieldsV1"\s*:\s*(?=\{)')


def mended(data: bytes) -> bytes:
    """With null for each value that lies too deep, and U+FFFD for what is not Unicode, as Go would read it."""
    text = _cut(data, _deep_values(data, 0, KEPT_DEPTH)).decode(errors="replace")
    return _LONE_SURROGATE.sub(lambda escape: escape[1] or "\ufffd", text).encode()


def without_field_sets(data: bytes) -> bytes:
    """With null for each `fieldsV1` of `metadata.managedFields`. Everything else stays, however deep it is."""
    return _cut(data, _field_sets(data))


def _field_sets(data: bytes) -> Iterator[tuple[int, int]]:
    end = 0
    while (key := _FIELD_SET.search(data, end)) and (span := next(_deep_values(data, key.end(), 0), None)):
        yield span
        end = span[1]


def _deep_values(data: bytes, position: int, kept_depth: int) -> Iterator[tuple[int, int]]:
    """The start and end of each array or object that lies inside exactly `kept_depth` others."""
    depth = start = 0
    for bracket in _NEXT_BRACKET.finditer(data, position):
        if bracket.lastindex == _OPENS:
            if depth == kept_depth:
                start = bracket.end() - 1
            depth += 1
        elif bracket.lastindex == _CLOSES:
            depth -= 1
            if depth == kept_depth:
                yield start, bracket.end()


def _cut(data: bytes, spans: Iterator[tuple[int, int]]) -> bytes:
    kept, position = [], 0
    for start, end in spans:
        kept.append(data[position:start])
        position = end
    return b"null".join([*kept, data[position:]])
