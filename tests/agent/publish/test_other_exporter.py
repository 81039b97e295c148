"""Telling another exporter from somebody's edits."""

from itertools import pairwise

from numafit_agent.publish.other_exporter import OtherExporter


def test_a_few_edits_are_no_other_exporter():
    other = OtherExporter()
    for now in (0, 1, 2, 700, 1400):
        other.overwrote(now)
        assert not other.is_present(now)


def test_another_exporter_is_present_until_it_has_missed_three_turns():
    other = OtherExporter()
    for now in range(0, 3600, 60):
        other.overwrote(now)
        assert other.is_present(now + 59) == (now >= 180)
    assert other.is_present(now + 179)
    assert not other.is_present(now + 181)


def test_another_exporter_that_shows_only_when_we_write_is_tried_ever_more_rarely():
    """Its unchanged writes raise no event, so it seems to have gone whenever we give way."""
    other, our_writes = OtherExporter(), []
    for now in range(0, 7200, 60):
        if not other.is_present(now - 1):
            our_writes.append(now)
            other.overwrote(now)
    gaps = [later - earlier for earlier, later in pairwise(our_writes[3:])]
    assert gaps == sorted(gaps)
    assert gaps[-1] >= 600


def test_an_edit_long_after_another_exporter_has_gone_is_undone():
    other = OtherExporter()
    for now in (0, 10, 20, 30, 900):
        other.overwrote(now)
    assert not other.is_present(900)
