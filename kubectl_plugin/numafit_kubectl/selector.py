"""Reads a label selector as kubectl's -l takes it."""

import re

from numafit.errors import SetupError
from numafit.kube.objects import Requirement

_KEY, _VALUE = r"[A-Za-z0-9][\w./-]*", r"[\w.-]*"
_TERM = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})"
    rf"(?:\s*(?P<sign>==|!=|=|<|>)\s*(?P<value>{_VALUE})|\s+(?P<word>in|notin)\s*\((?P<values>[\w.,\s-]*)\))?)"
    r"\s*(?:,(?=.)|$)",
    re.ASCII,
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt", None: "Exists"}


def parse_selector(text: str) -> tuple[Requirement, ...]:
    requirements, position, text = [], 0, text.strip()
    while position < len(text):
        if not (term := _TERM.match(text, position)):
            raise SetupError(f"{text[:80]!r} is not a label selector, such as pool=gpu,disk!=hdd or 'pool in (a,b)'")
        if term["absent"]:
            requirements.append(Requirement(term["absent"], "DoesNotExist"))
        else:
            values = [term["value"]] if term["sign"] else term["values"].split(",") if term["word"] else []
            operator = _OPERATORS[term["sign"] or term["word"]]
            requirements.append(Requirement(term["key"], operator, tuple(value.strip() for value in values)))
        position = term.end()
    return tuple(requirements)
