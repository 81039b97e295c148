"""A short run of `python -m testbed.differential`."""

import pytest

from testbed.differential.profiles import FILTERS, SCORES
from testbed.differential.run import compare


@pytest.mark.testbed
@pytest.mark.timeout(900)
def test_kube_scheduler_finds_the_same_nodes_and_scores():
    matcher = compare(range(3))

    assert not matcher.differences, "\n".join(matcher.differences)
    assert matcher.decisive.keys() >= set(FILTERS)
    assert matcher.ranked.keys() >= set(SCORES)
