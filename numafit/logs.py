"""The log: one line for each record, as key=value pairs or as JSON. A record's `extra` adds keys."""

import json
import logging
import re
import time

from numafit.text import printable

_BUILT_IN = frozenset(vars(logging.makeLogRecord({}))) | {"message"}
_BARE = re.compile(r"[\w./:+-]+", re.ASCII)


class OneLine(logging.Formatter):
    def __init__(self, log_format: str) -> None:
        super().__init__()
        self._as_json = log_format == "json"

    def format(self, record: logging.LogRecord) -> str:
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        fields = {
            "time": f"{stamp}.{int(record.msecs):03}Z",
            "level": record.levelname.lower(),
            "logger": record.name,
            "msg": record.getMessage(),
        }
        fields |= {key: str(value) for key, value in vars(record).items() if key not in _BUILT_IN}
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        if self._as_json:
            return json.dumps(fields)
        return " ".join(f"{key}={_quoted(value)}" for key, value in fields.items())


def _quoted(value: str) -> str:
    if _BARE.fullmatch(value):
        return value
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{printable(escaped)}"'
