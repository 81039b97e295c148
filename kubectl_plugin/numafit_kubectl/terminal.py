"""What all commands print with. Text from a cluster passes through `plain`, so it is never markup or an escape."""

import os
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Self

import msgspec
from msgspec import Struct
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from numafit.resources import CPU, format_amount
from numafit.text import printable

GOOD, POOR, BAD, QUIET, STRONG = "green", "yellow", "red", "dim", "bold"
_UNLIMITED = 1 << 16


class Result(Struct, frozen=True, rename="camel"):
    """The base of what `-o json` prints."""


def _console() -> Console:
    """Lines are cut to fit a terminal, but never a pipe."""
    is_terminal = sys.stdout.isatty()
    return Console(
        force_terminal=is_terminal,
        color_system="auto" if is_terminal and not os.environ.get("NO_COLOR") else None,
        width=None if is_terminal else _UNLIMITED,
        markup=False,
        emoji=False,
        highlight=False,
    )


def show(parts: Iterable[RenderableType]) -> None:
    console = _console()
    with console.capture() as capture:
        console.print(Group(*parts))
    text = "".join(f"{line.rstrip(' ')}\n" for line in capture.get().split("\n")[:-1])
    sys.stdout.write(text.encode(console.encoding, "backslashreplace").decode(console.encoding))


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)


class Screen:
    """For --watch. A terminal is redrawn in place; a pipe gets each new result in turn."""

    def __init__(self, is_json: bool) -> None:
        self._is_json = is_json
        self._shown: object = None
        self._live = Live(console=_console(), auto_refresh=False) if sys.stdout.isatty() and not is_json else None

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def update(self, result: Result, parts: Iterable[RenderableType], problems: list[str]) -> None:
        if (result, problems) == self._shown:
            return
        self._shown = (result, problems)
        heading = [plain(time.strftime("Changed at %X"), QUIET), *(plain(f"Out of date: {p}", BAD) for p in problems)]
        if self._live:
            self._live.update(Group(*heading, *parts), refresh=True)
        elif self._is_json:
            print(as_json(result, indent=-1), flush=True)
        else:
            show([*heading, *parts, Text()])
            sys.stdout.flush()


def indented(text: Text, levels: int = 1) -> Padding:
    return Padding(text, (0, 0, 0, 2 * levels), expand=False)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def as_json(result: Result, indent: int = 2) -> str:
    """JSON leaves C1 controls and direction marks as they are, and a terminal would act on them."""
    text = msgspec.json.format(msgspec.json.encode(result), indent=indent).decode()
    return text if text.isascii() and "\x7f" not in text else "".join(map(_json_escaped, text))


def _json_escaped(char: str) -> str:
    if char < "\x7f":
        return char
    units = char.encode("utf-16-be").hex()
    return "".join(f"\\u{units[start : start + 4]}" for start in range(0, len(units), 4))


def table(headers: Sequence[str], rows: Iterable[Sequence[Text]]) -> Table:
    """In kubectl's style. Only the last column wraps."""
    grid = Table(box=None, pad_edge=False, padding=(0, 1), header_style=STRONG)
    for index, header in enumerate(headers, 1):
        grid.add_column(plain(header), no_wrap=index < len(headers), overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return grid


def bar(free: int, total: int, width: int) -> Text:
    """A fuel gauge. It is full or empty only if the zone is."""
    full, empty = "█░" if (sys.stdout.encoding or "").lower().startswith("utf") else "#."
    cells = width if free >= total > 0 else min(width - 1, max(free > 0, width * free // max(total, 1)))
    return Text.assemble((full * cells, GOOD if 4 * free > total else POOR), (empty * (width - cells), QUIET))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Sequence[str], most: int) -> str:
    return ", ".join(names) if len(names) <= most + 1 else f"{', '.join(names[:most])} and {len(names) - most:,} more"


def amounts_text(amounts: dict[str, int]) -> str:
    return ", ".join(counted(n, "CPU") if r == CPU else f"{format_amount(r, n)} {r}" for r, n in amounts.items())


def zones_text(zones: Sequence[int]) -> str:
    return "+".join(map(str, zones)) or "-"
