"""Prints NRTs in place of publishing them."""

import msgspec
import yaml

from numafit.nrt.wire import OwnedNrt


class Printer:
    def __init__(self, output: str) -> None:
        self._output = output
        self._last: OwnedNrt | None = None

    async def publish(self, nrt: OwnedNrt, node_uid: str = "") -> bool:
        if nrt == self._last:
            return False
        encoded = msgspec.json.encode(nrt)
        if self._output == "json":
            print(msgspec.json.format(encoded).decode(), flush=True)
        else:
            document, follows_another = msgspec.json.decode(encoded), bool(self._last)
            text = yaml.safe_dump(document, sort_keys=False, explicit_start=follows_another, width=120)
            print(text, end="", flush=True)
        self._last = nrt
        return True

    async def mark_stale(self, cause: str, node_uid: str) -> None:
        """Does nothing: the log has the cause, and no scheduler reads what was printed."""
