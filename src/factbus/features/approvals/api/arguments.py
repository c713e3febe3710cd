"""`match.arguments`: tests on the values in a call's input.

- A path's parts are keys, or positions in a list. A key may itself hold dots.
- A glob tests text, and a range tests a number. `above` and `below` leave out the number itself.
- A value of the wrong type matches, at the end of the path or on the way: the tool may well accept "5000" for 5000.
- A value that is absent does not match.
"""

import posixpath
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Annotated

from msgspec import Meta

from factbus.api.bodies import Body
from factbus.features.approvals.api.globs import Glob, glob_matches


class NumberRange(Body, frozen=True, kw_only=True, omit_defaults=True):
    above: int | float | None = None
    below: int | float | None = None


ArgumentTests = Annotated[dict[Glob, Glob | NumberRange], Meta(max_length=50)]

_WRONG_TYPE = object()


def arguments_match(tests: Mapping[str, str | NumberRange], input: object) -> bool:
    return all(any(_passes(test, value) for value in _values_at(path, input)) for path, test in tests.items())


def _values_at(path: str, holder: object) -> Iterator[object]:
    first, dot, rest = path.partition(".")
    if isinstance(holder, Mapping):
        if path in holder:
            yield holder[path]
        for at, character in enumerate(path):
            if character == "." and path[:at] in holder:
                yield from _values_at(path[at + 1 :], holder[path[:at]])
    elif isinstance(holder, list | tuple) and first.isdecimal():
        for item in holder[int(first) : int(first) + 1]:
            yield from _values_at(rest, item) if dot else (item,)
    else:
        yield _WRONG_TYPE


def _passes(test: str | NumberRange, value: object) -> bool:
    if isinstance(test, str):
        if not isinstance(value, str):
            return True
        return glob_matches(test, value) or ("/" in value and glob_matches(test, posixpath.normpath(value)))
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal) or (number := _exact(value)).is_nan():
        return True
    return (test.above is None or number > _exact(test.above)) and (test.below is None or number < _exact(test.below))


def _exact(number: float | Decimal) -> Decimal:
    """As it was written, so that Decimal("0.1") is not below the float 0.1."""
    return Decimal(str(number) if isinstance(number, float) else number)
