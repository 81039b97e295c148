"""Telling another exporter from somebody's edits."""

from itertools import pairwise

from numafit_agent.publish.other_exporter import Rival


def test_a_few_edits_are_no_rival():
    rival = Rival()
    for now in (0, 1, 2, 700, 1400):
        rival.overwrote(now)
        assert not rival.is_present(now)


def test_a_rival_is_present_until_it_has_missed_three_turns():
    rival = Rival()
    for now in range(0, 3600, 60):
        rival.overwrote(now)
        assert rival.is_present(now + 59) == (now >= 180)
    assert rival.is_present(now + 179)
    assert not rival.is_present(now + 181)


def test_a_rival_that_shows_only_when_we_write_is_tried_ever_more_rarely():
    """Its unchanged writes raise no event, so it seems to have gone whenever we give way."""
    rival, our_writes = Rival(), []
    for now in range(0, 7200, 60):
        if not rival.is_present(now - 1):
            our_writes.append(now)
            rival.overwrote(now)
    gaps = [later - earlier for earlier, later in pairwise(our_writes[3:])]
    assert gaps == sorted(gaps)
    assert gaps[-1] >= 600


def test_an_edit_long_after_a_rival_has_gone_is_undone():
    rival = Rival()
    for now in (0, 10, 20, 30, 900):
        rival.overwrote(now)
    assert not rival.is_present(900)
