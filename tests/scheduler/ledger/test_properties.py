"""However the news is delayed and reordered, no pod that numafit binds is refused, and no charge outlives its pod."""

import random

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from tests.effort import EFFORT
from tests.scheduler.ledger.exporters import EXPORTERS
from tests.scheduler.ledger.world import MACHINES, STEPS, World

REPORTERS = ("numafit", *EXPORTERS)


class Histories(RuleBasedStateMachine):
    """The world checks each admission as it happens."""

    world = None

    @initialize(exporter=st.sampled_from(REPORTERS), hardware=st.sampled_from(MACHINES))
    def start(self, exporter, hardware):
        self.world = World(exporter, hardware)

    @rule(name=st.sampled_from(STEPS), pick=st.integers(0, 999))
    def step(self, name, pick):
        self.world.step(name, pick)

    def teardown(self):
        if self.world:
            self.world.check_that_nothing_leaks()


TestHistories = Histories.TestCase
TestHistories.settings = settings(max_examples=30, stateful_step_count=60)


@pytest.mark.parametrize("exporter", REPORTERS)
def test_long_histories(exporter):
    """Hypothesis shrinks a failure, but seldom fills a node. Even draws do."""
    kept_promises, seeds = 0, EFFORT * (40 if exporter == "numafit" else 15)
    for seed in range(seeds):
        draw, world = random.Random(seed), World(exporter, MACHINES[seed % len(MACHINES)])
        for _ in range(120):
            world.step(draw.choice(STEPS), draw.randrange(1000))
        kept_promises += world.kept_promises
        world.check_that_nothing_leaks()

    assert kept_promises > seeds  # a scheduler that bound nothing would pass otherwise
