"""Whether a new schema keeps the promises of the one before it, to producers and to readers.

Only changes that are known to be safe pass. A change whose effect cannot be worked out counts as breaking.
"""

from collections.abc import Iterator
from typing import Any

from factbus.events.payloads.fields import PRIVACY_KEYWORD
from factbus.events.schemas import PROTECTED_CLASSES, Schema
from factbus.intake.tenant_schema import ANNOTATIONS

_LOWER_BOUNDS = {"minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"}
_UPPER_BOUNDS = {"maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"}
_MAY_BE_DROPPED = {*_LOWER_BOUNDS, *_UPPER_BOUNDS, "pattern", "enum", "multipleOf", "uniqueItems"}
_ALTERNATIVES = {"allOf", "anyOf", "prefixItems"}


def breaking_changes(old: Any, new: Any, path: str = "payload") -> Iterator[str]:
    """A sentence for each change that needs a new major version. Both schemas are flat."""
    old, new = ({} if schema is True else schema for schema in (old, new))
    if not isinstance(old, dict) or not isinstance(new, dict):
        if old != new and old is not False:
            yield f"{path} no longer takes what it did"
        return
    if _class_of(old) != _class_of(new):
        yield f"{path} changes its privacy class"
    yield from _field_changes(old, new, path)
    for keyword in sorted((old.keys() | new.keys()) - ANNOTATIONS - {"properties", "required"}):
        before, after = old.get(keyword), new.get(keyword)
        if keyword in ("items", "additionalProperties"):
            inner = f"{path}[]" if keyword == "items" else f"{path}.*"
            yield from breaking_changes(old.get(keyword, True), new.get(keyword, True), inner)
        elif keyword in _ALTERNATIVES and before and after and len(before) == len(after):
            for pair in zip(before, after, strict=True):
                yield from breaking_changes(*pair, path)
        elif not keyword.startswith("x-") and not _is_safe(keyword, old, new):
            yield f"{path} changes its {keyword}"


def _field_changes(old: Schema, new: Schema, path: str) -> Iterator[str]:
    fields, new_fields = old.get("properties", {}), new.get("properties", {})
    required, new_required = set(old.get("required", ())), set(new.get("required", ()))
    for name, field in fields.items():
        if name in new_fields:
            yield from breaking_changes(field, new_fields[name], f"{path}.{name}")
        else:
            yield f"{path}.{name} is removed"
    yield from (f"{path}.{name} becomes required" for name in sorted(new_required - required))
    yield from (f"{path}.{name} is no longer required" for name in sorted(required - new_required))


def _is_safe(keyword: str, old: Schema, new: Schema) -> bool:
    if keyword not in old or keyword not in new:
        return keyword in old and keyword in _MAY_BE_DROPPED
    before, after = old[keyword], new[keyword]
    if keyword in _LOWER_BOUNDS:
        return bool(after <= before)
    if keyword in _UPPER_BOUNDS:
        return bool(after >= before)
    if keyword == "enum":
        return all(value in after for value in before)
    if keyword == "type":
        return _as_set(before) == _as_set(after)
    return bool(before == after)


def _as_set(types: str | list[str]) -> set[str]:
    return {types} if isinstance(types, str) else set(types)


def _class_of(schema: Schema) -> str | None:
    return schema[PRIVACY_KEYWORD] if schema.get(PRIVACY_KEYWORD) in PROTECTED_CLASSES else None
