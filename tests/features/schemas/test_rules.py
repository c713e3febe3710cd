"""What a tenant's schema may hold, and which changes to it keep its promises."""

import pytest

from factbus.errors import InvalidError
from factbus.features.schemas.compatibility import breaking_changes
from factbus.intake.tenant_schema import TenantSchema

TEXT = {"type": "string"}


def schema(required=("id",), **fields):
    return {"type": "object", "properties": {"id": TEXT, **fields}, "required": list(required)}


def changes(old, new):
    return list(breaking_changes(TenantSchema(old).flat, TenantSchema(new).flat))


@pytest.mark.parametrize(
    ("document", "field"),
    [
        (schema(a={"$ref": "https://schemas.invalid/a.json"}), "schema.properties.a.$ref"),
        (schema(a={"anyOf": [{"$ref": "file:///nonexistent.json"}]}), "schema.properties.a.anyOf[0].$ref"),
        (schema(a={"$ref": "#/$defs/missing"}), "schema.properties.a.$ref"),
        (schema(a={"$ref": "#"}), "schema"),
        (schema() | {"$schema": "https://schemas.invalid/dialect"}, "schema.$schema"),
        (schema(a={"type": "text"}), "schema.properties.a.type"),
        (schema(a={"pattern": r"\p{L}{1,500}"}), "schema.properties.a.pattern"),
        (schema(**{f"a{n}": {"pattern": f"a{n}"} for n in range(101)}), "schema"),
        (schema(a={"pattern": "(?=x)"}), "schema.properties.a.pattern"),
        (schema(a={"x-privacy": "tokenized"}), "schema.properties.a.x-privacy"),
        (schema(a={"anyOf": [{"x-privacy": "hashed"}]}), "schema.properties.a.anyOf[0].x-privacy"),
        (schema() | {"properties": []}, "schema.properties"),
        ({"type": "array"}, "schema.type"),
    ],
)
def test_a_schema_that_cannot_be_honoured_is_refused_by_its_place(document, field):
    with pytest.raises(InvalidError) as caught:
        TenantSchema(document)
    assert caught.value.field == field


def test_references_that_multiply_are_refused():
    defs = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 10} for n in range(12)} | {"d12": TEXT}
    with pytest.raises(InvalidError, match="too large"):
        TenantSchema(schema(a={"$ref": "#/$defs/d0"}) | {"$defs": defs})


def test_a_problem_names_the_field_and_not_its_value_even_under_a_pattern_that_could_backtrack():
    lines = {"type": "array", "items": {"$ref": "#/$defs/line"}}
    line = schema(code={"pattern": "^(a+)+$"}) | {"additionalProperties": False}
    checked = TenantSchema(schema(lines=lines) | {"$defs": {"line": line}})
    lines = {"id": {}, "code": {"id": "1", "code": "a" * 99 + "b"}, "extra": {"id": "1", "extra": 1}}
    for name, line in lines.items():
        problem = checked.problem({"id": "1", "lines": [line]}, "payload")
        assert (problem.field, "aaa" in problem.message) == (f"payload.lines[0].{name}", False)


@pytest.mark.parametrize("choice", ["anyOf", "oneOf"])
def test_a_payload_with_countless_faults_is_refused_for_the_first(choice):
    lines = {"type": "array", "items": {"required": [f"f{n}" for n in range(20)]}}
    checked = TenantSchema(schema(a=lines, b={choice: [lines, {"type": "null"}]}))
    assert checked.problem({"id": "1", "a": [{}] * 20_000}, "payload").field == "payload.a[0].f0"
    assert "none of the things" in checked.problem({"id": "1", "b": [{}] * 20_000}, "payload").message
    assert checked.problem({"id": "1", "b": None}, "payload") is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (schema(), schema(note=TEXT | {"x-privacy": "sensitive"})),
        (schema(a={"enum": [1]}), schema(a={"enum": [2, 1], "description": "More."})),
        (schema(a={"maxLength": 5, "minLength": 2}), schema(a={"maxLength": 9})),
        (schema() | {"additionalProperties": False}, schema(note=TEXT)),
        (schema(a=TEXT), schema(a={"$ref": "#/$defs/a"}) | {"$defs": {"a": TEXT}}),
        (schema(a={"anyOf": [schema(), TEXT]}), schema(a={"anyOf": [schema(b=TEXT), TEXT]})),
    ],
)
def test_adding_and_loosening_keep_the_promise(old, new):
    assert changes(old, new) == []


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (schema(a=TEXT), schema(), "payload.a is removed"),
        (schema(a=TEXT), schema(["id", "a"], a=TEXT), "payload.a becomes required"),
        (schema(), schema([]), "payload.id is no longer required"),
        (schema(a={"items": TEXT}), schema(a={"items": {"type": "integer"}}), "payload.a[] changes its type"),
        (schema(a={"enum": [1, 2]}), schema(a={"enum": [1]}), "payload.a changes its enum"),
        (schema(a=TEXT), schema(a=TEXT | {"maxLength": 9}), "payload.a changes its maxLength"),
        (schema(a=TEXT), schema(a=TEXT | {"x-privacy": "hashed"}), "payload.a changes its privacy class"),
        (schema(), schema() | {"additionalProperties": False}, "payload.* no longer takes what it did"),
        (schema(), schema() | {"not": {"required": ["x"]}}, "payload changes its not"),
    ],
)
def test_anything_else_breaks_it(old, new, said):
    assert changes(old, new) == [said]
