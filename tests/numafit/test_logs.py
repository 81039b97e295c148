"""A record is one line, whatever it holds."""

import json
import logging
import shlex

import pytest

from numafit.logs import OneLine


def line(log_format, message, exc_info=None, **extra):
    record = logging.getLogger().makeRecord(
        "numafit.x", logging.WARNING, "", 0, "%s", (message,), exc_info, extra=extra
    )
    record.created = record.msecs = 0
    return OneLine(log_format).format(record)


def test_text_is_pairs_with_quotes_only_where_needed():
    expected = 'time=1970-01-01T00:00:00.000Z level=warning logger=numafit.x msg="no room" pod=default/a-1'

    assert line("text", "no room", pod="default/a-1") == expected


def test_a_message_cannot_add_a_key_or_a_line():
    text = line("text", 'x\\" level=error\n\x1b[2J')

    assert text.isprintable()
    assert [pair.partition("=")[0] for pair in shlex.split(text)] == ["time", "level", "logger", "msg"]


def test_json_has_the_same_keys_and_the_exact_text():
    fields = json.loads(line("json", 'a "b"\n', pod="p"))

    assert fields == {
        "time": "1970-01-01T00:00:00.000Z",
        "level": "warning",
        "logger": "numafit.x",
        "msg": 'a "b"\n',
        "pod": "p",
    }


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_a_traceback_stays_on_its_records_line(log_format):
    with pytest.raises(ZeroDivisionError) as caught:
        divmod(1, 0)

    text = line(log_format, "failed", (caught.type, caught.value, caught.tb))

    assert text.isprintable()
    assert "Traceback" in text
    assert "ZeroDivisionError" in text
