"""Parses JSON or YAML as kubectl does. Each object is packed as soon as it is whole, so a large dump fits in memory."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
import yaml

from numafit.documents import MAX_DEPTH, MAX_VALUES, check_key, checked_events, naming_slips
from numafit.kube.mending import without_field_sets

MAX_LENIENT = 1 << 22  # a larger text that starts as JSON was written by a program, and is not tried again as YAML

_SPACE = re.compile(r"[\s\ufeff]*")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_SCALARS = yaml.SafeLoader("")
_TYPED = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}
_NO_KEY: Any = object()


def parse_documents(text: str) -> list[Any]:
    """Without null fields, which to the API server are absent ones. Objects come as JSON, in a `msgspec.Raw`."""
    start = _skip_space(text, 0)
    if text.startswith(("{", "["), start):
        try:
            return _json_documents(text, start)
        except json.JSONDecodeError as error:
            if len(text) > MAX_LENIENT:
                raise ValueError(f"it is not valid JSON, or is cut short, at line {error.lineno}") from None
    with naming_slips(text):
        return list(_yaml_documents(text.replace("\n\ufeff", "\n")))  # joined files keep their byte order marks


def _finished(fields: dict[str, Any]) -> Any:
    if None in fields.values():
        fields = {key: value for key, value in fields.items() if value is not None}
    if "kind" in fields and "metadata" in fields and "items" not in fields:
        return msgspec.Raw(msgspec.json.encode(fields))
    fields.pop("managedFields", None)
    return fields


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _json_documents(text: str, position: int) -> list[Any]:
    if _json_depth(text) > MAX_DEPTH:  # whoever may create an object can nest its managedFields, which we do not need
        text = without_field_sets(text.encode()).decode()
        if _json_depth(text) > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    documents, decoder = [], json.JSONDecoder(object_hook=_finished, parse_float=lambda t: _whole(float(t)))
    while position < len(text):
        document, end = decoder.raw_decode(text, position)
        documents.append(document)
        position = _skip_space(text, end)
    return documents


def _json_depth(text: str) -> int:
    marks = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    brackets = np.frombuffer(b"".join(marks.replace(b'""', b"").split(b'"')[::2]), np.uint8)
    steps = np.isin(brackets, list(b"[{")).astype(np.int8) * 2 - 1
    return int(steps.cumsum(dtype=np.int32).max(initial=0))


def _yaml_documents(text: str) -> Iterator[Any]:
    """PyYAML's own loader would first hold a node for every value, at some hundred times the size of the text."""
    anchors: dict[str | None, Any] = {}
    outer: list[tuple[Any, Any, str | None]] = []
    into: Any = None
    key = _NO_KEY
    # Only aliases can give a text more values than it has characters.
    for event in checked_events(text, max(MAX_VALUES, len(text))):
        if isinstance(event, yaml.ScalarEvent):
            if key is _NO_KEY and type(into) is dict:
                key = anchors[event.anchor] = event.value
                check_key(key, event.start_mark)
                if len(outer) == 1 and key in into:
                    raise _fault(event, f'"{key[:40]}" appears twice: put --- between objects')
                continue
            value = anchors[event.anchor] = _scalar(event.value) if _is_plain(event) else event.value
        elif isinstance(event, yaml.CollectionStartEvent):
            outer.append((into, key, event.anchor))
            into, key = {} if isinstance(event, yaml.MappingStartEvent) else [], _NO_KEY
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            value = _finished(_merged(into, event)) if type(into) is dict else into
            into, key, anchor = outer.pop()
            anchors[anchor] = value
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _fault(event, f"the alias *{event.anchor} has no anchor")
            value = anchors[event.anchor]
        else:
            continue

        if into is None:
            yield value
        elif type(into) is list:
            into.append(value)
        elif key is not _NO_KEY:
            into[key], key = value, _NO_KEY
        elif isinstance(value, str):
            key = value
        else:
            raise _fault(event, "a key is not text, as in a template that was not rendered,")


def _is_plain(event: yaml.ScalarEvent) -> bool:
    return event.implicit[0] or event.tag in _TYPED


@lru_cache(1 << 14)
def _scalar(text: str) -> Any:
    """To Kubernetes a date or 12:30 is text."""
    tag = _SCALARS.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
    if tag not in _TYPED or ":" in text:
        return text
    return _whole(_SCALARS.yaml_constructors[tag](_SCALARS, yaml.ScalarNode(tag, text)))


def _whole(value: Any) -> Any:
    """kubectl sends 2.0 as 2."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _merged(fields: dict[str, Any], end: yaml.Event) -> dict[str, Any]:
    if "<<" not in fields:
        return fields
    sources = fields.pop("<<")
    for source in sources if isinstance(sources, list) else [sources]:
        source = msgspec.json.decode(source) if isinstance(source, msgspec.Raw) else source
        if not isinstance(source, dict):
            raise _fault(end, "<< is not followed by a mapping")
        fields = source | fields
    return fields


def _fault(event: yaml.Event, problem: str) -> ValueError:
    return ValueError(f"{problem} at line {event.start_mark.line + 1 if event.start_mark else '?'}")
