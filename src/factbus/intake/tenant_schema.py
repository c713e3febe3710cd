"""One version of a tenant's own event type: what its JSON Schema may hold, and checking a payload against it."""

from collections.abc import Callable
from functools import cached_property
from itertools import count
from typing import Any, get_args
from urllib.parse import unquote

import jsonschema_rs

from factbus.errors import InvalidError
from factbus.events.limits import bounded_canonical, check_values, field_at, member_path
from factbus.events.masking import scrub
from factbus.events.normalising import suggestion
from factbus.events.payloads.fields import PRIVACY_KEYWORD, PrivacyClass
from factbus.events.schemas import Schema
from factbus.intake.schema_cost import pattern_states, steps_per_byte

MAX_SUBSCHEMAS = 2000
MAX_NESTING = 48
MAX_PATTERNS = 100
MAX_PATTERN_BYTES = 2**20  # once compiled
MAX_QUICK_STATES = 5000
MAX_QUICK_STEPS = 200_000
ANNOTATIONS = frozenset(
    {"$schema", "$id", "$comment", "title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"}
)

_DIALECTS = {
    "json-schema.org/draft/2020-12/schema": jsonschema_rs.Draft202012Validator,
    "json-schema.org/draft/2019-09/schema": jsonschema_rs.Draft201909Validator,
    "json-schema.org/draft-07/schema": jsonschema_rs.Draft7Validator,
}
_PATTERN_RULES = "Patterns cannot look around or refer back. In place of a large count, use + and maxLength."
_HOLD_NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "dependencies"}
_HOLD_SCHEMAS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "contentSchema"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}


class TenantSchema:
    """`flat` is the schema with each reference replaced by what it refers to.

    With `lazily`, it is compiled at its first check, and not here.
    """

    def __init__(self, document: Any, *, lazily: bool = False) -> None:
        check_values(document, "schema")
        bounded_canonical(document, "schema")
        if not isinstance(document, dict):
            raise _refused("schema", "must be an object", "Send a JSON Schema that describes the payload.")
        self.document: Schema = document
        flattener = _Flattener(document)
        self.flat: Schema = flattener.flatten(document, "schema", classable=True, depth=0)
        if not isinstance(self.flat, dict) or self.flat.get("type") != "object" or PRIVACY_KEYWORD in self.flat:
            raise _refused("schema.type", "must be object", "A payload is an object, and only its fields have classes.")
        self.is_slow_to_compile = sum(map(pattern_states, flattener.patterns)) > MAX_QUICK_STATES
        self._steps_per_byte = steps_per_byte(self.flat)
        if not lazily:
            self._validator = _compile(self.flat)

    def could_be_slow(self, payload_bytes: int) -> bool:
        """Whether a check could take more than a few milliseconds."""
        return self.is_slow_to_compile or self._steps_per_byte * payload_bytes > MAX_QUICK_STEPS

    def problem(self, payload: Any, path: str) -> InvalidError | None:
        """The first thing that is wrong with a payload. Gathering them all can take a gigabyte."""
        try:
            if not self._validator.is_valid(payload):
                self._explainer.validate(payload)
                return InvalidError(f"{path} does not fit its schema.", field=path)
        except jsonschema_rs.ValidationError as error:
            return _explained(error, path)
        return None

    def problem_apart_from(self, excuse: Callable[[Any], bool], payload: Any, path: str) -> InvalidError | None:
        """The same, passing over the values that are excused."""
        errors = (error for error in self._explainer.iter_errors(payload) if not excuse(error.instance))
        return next((_explained(error, path) for error in errors), None)

    @cached_property
    def _validator(self) -> jsonschema_rs.Validator:
        return _compile(self.flat)

    @cached_property
    def _explainer(self) -> jsonschema_rs.Validator:
        return _compile(_terse(self.flat))


def _terse(schema: Any) -> Any:
    """The same schema with each choice inside an `if`. A bare one that fails gathers every error of every branch."""
    if isinstance(schema, list):
        return [*map(_terse, schema)]
    if not isinstance(schema, dict):
        return schema
    terse = schema | {keyword: _terse(schema[keyword]) for keyword in schema.keys() & _HOLD_SCHEMAS}
    for keyword in schema.keys() & _HOLD_NAMED_SCHEMAS:
        if isinstance(schema[keyword], dict):
            terse[keyword] = {name: _terse(member) for name, member in schema[keyword].items()}
    for keyword in schema.keys() & {"anyOf", "oneOf"}:
        terse["allOf"] = [*terse.get("allOf", ()), {"if": {keyword: terse.pop(keyword)}, "else": False}]
    return terse


def _explained(error: jsonschema_rs.ValidationError, path: str) -> InvalidError:
    field = field_at([path, *error.instance_path])
    match error.kind:
        case jsonschema_rs.ValidationErrorKind.Required(property=name):
            field, problem = member_path(field, str(name)), "is missing"
        case jsonschema_rs.ValidationErrorKind.AdditionalProperties(unexpected=[name, *_]):
            field, problem = member_path(field, name), "is not a known field"
        case jsonschema_rs.ValidationErrorKind.FalseSchema():
            problem = "is none of the things that its schema allows"
        case _:
            problem = f"does not fit its schema: {scrub(error.message)[:300]}"
    return InvalidError(f"{field} {problem}.", field=field)


class _Flattener:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._visited = count()
        self.patterns: set[str] = set()

    def flatten(self, schema: Any, path: str, *, classable: bool, depth: int) -> Any:
        if depth > MAX_NESTING or next(self._visited) > MAX_SUBSCHEMAS:
            raise _refused("schema", "is too large once its references are followed", "It may not refer to itself.")
        if isinstance(schema, list):
            return [self.flatten(s, f"{path}[{i}]", classable=False, depth=depth + 1) for i, s in enumerate(schema)]
        if not isinstance(schema, dict):
            return schema
        _check_keywords(schema, path, classable=classable)
        self._count_patterns(schema)
        flat: Schema = {}
        for keyword, value in schema.items():
            inner = member_path(path, keyword)
            within = classable and keyword in ("properties", "items")
            if keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                flat[keyword] = {
                    name: self.flatten(member, member_path(inner, name), classable=within, depth=depth + 1)
                    for name, member in value.items()
                }
            elif keyword in _HOLD_SCHEMAS:
                flat[keyword] = self.flatten(value, inner, classable=within, depth=depth + 1)
            elif keyword not in ("$ref", "$defs", "definitions", "$id"):
                flat[keyword] = value
        if "$ref" not in schema:
            return flat
        target = self.flatten(self._resolve(schema["$ref"], path), path, classable=classable, depth=depth + 1)
        if not isinstance(target, dict) or (flat.keys() & target.keys()) - ANNOTATIONS:
            raise _refused(f"{path}.$ref", "cannot be merged with the keywords beside it", "Combine them with allOf.")
        return target | flat

    def _count_patterns(self, schema: Schema) -> None:
        if "pattern" in schema:
            self.patterns.add(str(schema["pattern"]))
        if isinstance(by_pattern := schema.get("patternProperties"), dict):
            self.patterns.update(by_pattern)
        if len(self.patterns) > MAX_PATTERNS:
            raise _refused("schema", f"has more than {MAX_PATTERNS} different patterns", "Use enum where you can.")

    def _resolve(self, reference: Any, path: str) -> Any:
        if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
            raise _refused(f"{path}.$ref", "points outside this schema", "Put the target in $defs: #/$defs/NAME.")
        target: Any = self._root
        for step in unquote(reference).split("/")[1:]:
            target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        if target is None:
            raise _refused(f"{path}.$ref", "points at nothing", "Check the name against $defs.")
        return target


def _check_keywords(schema: Schema, path: str, *, classable: bool) -> None:
    for keyword in schema.keys() & {"$dynamicRef", "$recursiveRef"}:
        raise _refused(f"{path}.{keyword}", "is not supported", "Use $ref.")
    if PRIVACY_KEYWORD not in schema:
        return
    field, classes = f"{path}.{PRIVACY_KEYWORD}", get_args(PrivacyClass)
    if (given := schema[PRIVACY_KEYWORD]) not in classes:
        raise _refused(field, f"must be one of {', '.join(classes)}", suggestion(str(given), classes))
    if not classable:
        # Otherwise it would be ignored, and the value sealed in the clear.
        raise _refused(field, "cannot be applied here", "Put it on a field reached through properties and items alone.")


def _compile(flat: Schema) -> jsonschema_rs.Validator:
    dialect = str(flat.get("$schema", next(iter(_DIALECTS)))).rstrip("#").partition("://")
    if (validator := _DIALECTS.get(dialect[2] or dialect[0])) is None:
        raise _refused("schema.$schema", "is not a dialect that we read", "Use draft 2020-12, 2019-09 or 7.")
    try:
        # An engine that never backtracks, so that a pattern's text gives a bound on its time.
        options = jsonschema_rs.RegexOptions(size_limit=MAX_PATTERN_BYTES)
        return validator(flat, validate_formats=True, pattern_options=options, mask="the value", offline=True)
    except jsonschema_rs.ValidationError as error:
        field = field_at(["schema", *error.instance_path])
        hint = _PATTERN_RULES if "regex" in error.message else None
        raise _refused(field, f"is not valid JSON Schema: {error.message[:300]}", hint) from None


def _refused(field: str, problem: str, hint: str | None) -> InvalidError:
    return InvalidError(f"{field} {problem}.", field=field, hint=hint, code="invalid_schema")
