"""Command-line options, each declared once as a field. The flag, its help and the reference page follow from that."""

import argparse
import dataclasses
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

_UNITS = {"h": 3600.0, "m": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_DURATION_PART = r"([0-9]+(?:\.[0-9]+)?)(ms|us|ns|h|m|s)"


@dataclass(frozen=True)
class Flag:
    help: str
    parse: Callable[[str], Any]
    metavar: str
    default: str | None
    env: str | None
    repeatable: bool

    def describe(self) -> str:
        defaults = [text for text in (self.env and f"${self.env}", self.default) if text and text != "false"]
        return self.help + (f" Default: {', else '.join(defaults)}." if defaults else "")


def option(
    help: str,
    parse: Callable[[str], Any] = str,
    metavar: str = "",
    *,
    default: str | None = None,
    env: str | None = None,
    repeatable: bool = False,
) -> Any:
    """A dataclass field that is also a flag. `default` is written as a user would type it."""
    value = () if repeatable else None if default is None else parse(default)
    return dataclasses.field(default=value, metadata={"flag": Flag(help, parse, metavar, default, env, repeatable)})


def switch(help: str, default: bool = False) -> Any:
    return option(help, boolean, default=str(default).lower())


def flags_of(options: Any) -> dict[str, Flag]:
    return {field.name.replace("_", "-"): field.metadata["flag"] for field in dataclasses.fields(options)}


def parse_options(options: type[T], program: str, description: str, argv: Sequence[str] | None) -> T:
    parser = argparse.ArgumentParser(program, description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"{program} {version('numafit')}")
    for name, flag in flags_of(options).items():
        settings: dict[str, Any] = {"dest": name.replace("-", "_"), "type": _explaining(flag.parse)}
        settings["default"] = (flag.env and os.environ.get(flag.env)) or argparse.SUPPRESS
        if flag.parse is boolean:
            settings |= {"nargs": "?", "const": True}
        if flag.repeatable:
            settings["action"] = "append"
        parser.add_argument(f"--{name}", help=flag.describe(), metavar=flag.metavar or "BOOL", **settings)
        parser.add_argument(f"-{name}", help=argparse.SUPPRESS, **settings)  # as NFD's manifests write them
    given = vars(parser.parse_args(argv))
    return options(**{name: tuple(value) if isinstance(value, list) else value for name, value in given.items()})


def _explaining(parse: Callable[[str], T]) -> Callable[[str], T]:
    def parse_or_explain(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{text[:80]!r}: {error}") from None

    return parse_or_explain


def boolean(text: str) -> bool:
    return one_of("true", "false")(text) == "true"


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        for choice in choices:
            if text.lower() == choice.lower():
                return choice
        raise ValueError(f"expected one of {', '.join(choices)}")

    return parse


def optional_path(text: str) -> Path | None:
    return Path(text) if text else None


def duration(text: str) -> float:
    """Seconds, from Go's notation or a plain number."""
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text):
        return float(text)
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError("expected a duration, such as 500ms, 30s or 1m30s")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_DURATION_PART, text))


def address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise ValueError("expected HOST:PORT, such as 127.0.0.1:8080, or :8080 for all addresses")
    return host.strip("[]"), int(port)


@dataclass(frozen=True)
class ServiceOptions:
    """What the agent and the scheduler have in common."""

    kubeconfig: Path | None = option(
        "How to reach the API server. Default: $KUBECONFIG, else the pod's service account, else ~/.kube/config.",
        optional_path,
        "FILE",
    )
    listen: tuple[str, int] | None = option(
        "Serve /healthz, /readyz and /metrics here. Port 0 picks a free one, and the log names it.",
        address,
        "HOST:PORT",
    )
    log_level: str = option(
        "One of debug, info, warning and error.", one_of("debug", "info", "warning", "error"), "LEVEL", default="info"
    )
    log_format: str = option(
        "Either text, as key=value pairs, or json.", one_of("text", "json"), "FORMAT", default="text"
    )
