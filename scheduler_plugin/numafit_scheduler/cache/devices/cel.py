"""The CEL environment of device selectors. Importing it costs some 20 MiB, so that waits for the first selector.

The library cannot hold a value of a Python class. So a quantity or a semantic version is a string of bytes, tagged with
its type, and in a form that is the same for equal values.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings
from semver import Version

from numafit.quantity import parse_milli

_QUANTITY, _SEMVER = b"quantity ", b"semver "
_INT64 = range(-(1 << 63), 1 << 63)


@cache
def environment() -> cel.Env:
    text, tagged, whole, truth = cel.Type.STRING, cel.Type.BYTES, cel.Type.INT, cel.Type.BOOL

    def declare(name: str, returns: cel.Type, implementation: Callable[..., Any], *forms: list[cel.Type]) -> Any:
        overloads = [
            cel.Overload(f"{name}_{index}", returns, form, is_member=form[0] == tagged, impl=implementation)
            for index, form in enumerate(forms)
        ]
        return cel.FunctionDecl(name, overloads)

    functions = [
        declare("quantity", tagged, quantity, [text]),
        declare("isQuantity", truth, _succeeds(quantity), [text]),
        declare("semver", tagged, semver, [text], [text, truth]),
        declare("isSemver", truth, _succeeds(semver), [text], [text, truth]),
        declare("compareTo", whole, _compare, [tagged, tagged]),
        declare("isLessThan", truth, lambda a, b: _compare(a, b) < 0, [tagged, tagged]),
        declare("isGreaterThan", truth, lambda a, b: _compare(a, b) > 0, [tagged, tagged]),
        declare("add", tagged, lambda a, b: _of_milli(_milli(a) + _milli(b)), [tagged, tagged], [tagged, whole]),
        declare("sub", tagged, lambda a, b: _of_milli(_milli(a) - _milli(b)), [tagged, tagged], [tagged, whole]),
        declare("asInteger", whole, _as_integer, [tagged]),
        declare("isInteger", truth, _succeeds(_as_integer), [tagged]),
        declare("asApproximateFloat", cel.Type.DOUBLE, lambda value: _milli(value) / 1000, [tagged]),
        declare("major", whole, lambda value: _version(value).major, [tagged]),
        declare("minor", whole, lambda value: _version(value).minor, [tagged]),
        declare("patch", whole, lambda value: _version(value).patch, [tagged]),
    ]
    extensions = [
        ext_bindings.ExtBindings(),
        ext_strings.ExtStrings(),
        ext_optional.ExtOptional(),
        ext_lists.ExtLists(),
    ]
    return cel.NewEnv(variables={"device": cel.Type.DYN}, extensions=extensions, functions=functions)


def quantity(text: str) -> bytes:
    return _of_milli(parse_milli(text))


def semver(text: str, normalize: bool = False) -> bytes:
    """Normalizing drops a leading v and leading zeros, and adds the numbers that are missing."""
    if normalize:
        text = ".".join(str(int(part)) if part.isdigit() else part for part in text.removeprefix("v").split(".", 2))
    return _SEMVER + str(Version.parse(text, optional_minor_and_patch=normalize).replace(build=None)).encode()


def _of_milli(milli: int) -> bytes:
    return _QUANTITY + str(milli).encode()


def _milli(value: bytes | int) -> int:
    if isinstance(value, int):
        return 1000 * value
    if not value.startswith(_QUANTITY):
        raise ValueError("a quantity is needed here")
    return int(value.removeprefix(_QUANTITY))


def _version(value: bytes) -> Version:
    if not value.startswith(_SEMVER):
        raise ValueError("a semantic version is needed here")
    return Version.parse(value.removeprefix(_SEMVER).decode())


def _compare(one: bytes, other: bytes) -> int:
    if one.startswith(_SEMVER):
        return _version(one).compare(_version(other))
    return (_milli(one) > _milli(other)) - (_milli(one) < _milli(other))


def _as_integer(value: bytes) -> int:
    whole, rest = divmod(_milli(value), 1000)
    if rest or whole not in _INT64:
        raise ValueError("the quantity is not an integer")
    return whole


def _succeeds(function: Callable[..., object]) -> Callable[..., bool]:
    def attempt(*arguments: object) -> bool:
        try:
            function(*arguments)
        except ValueError:
            return False
        return True

    return attempt
