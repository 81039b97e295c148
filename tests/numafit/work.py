"""Limits the work that a block may do, without a clock."""

import sys
import tracemalloc
from contextlib import contextmanager


@contextmanager
def at_most(lines, megabytes=8):
    """Fails as soon as the block has run more lines of Python, and afterwards if it took more memory."""
    left = lines

    def count(*_):
        nonlocal left
        left -= 1
        assert left >= 0, f"more than {lines} lines were run"
        return count

    before = sys.gettrace()
    tracemalloc.start()
    sys.settrace(count)
    try:
        yield
    finally:
        sys.settrace(before)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < megabytes << 20
