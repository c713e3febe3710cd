"""The catalog, and the documents that are generated from it."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from factbus.events.canonical import MAX_INTEGER
from factbus.events.catalog import CATALOG, EVIDENCE_TYPES, LIVE_TYPES, read_permission
from factbus.events.schemas import json_schemas, protected_fields, schema_of
from factbus.features.health.asyncapi import asyncapi_yaml

HERE = Path(__file__).parent
ADDED_FIELDS = {
    "EdgeObservation": {"Labels"},
    "CostSample": {
        "Labels",
        "Speed",
        "CallRef",
        "AgentRef",
        "Unpriced",
        "Reverses",
        "ReasoningTokens",
        "AudioInputTokens",
        "AudioOutputTokens",
        "ImageInputTokens",
        "ImageOutputTokens",
        "PriceSource",
        "ListCostMicroUSD",
    },
}


@pytest.fixture
def published(shared):
    return json.loads((shared / "spec/catalog.json").read_text())


def rules(schema):
    """What a schema demands, in one spelling."""
    kept = {"type", "format", "pattern", "minLength", "maxLength", "contentEncoding", "examples"}
    found = {keyword: schema[keyword] for keyword in kept & schema.keys()}
    found["values"] = set(schema.get("enum", [schema.get("const")]))
    found["range"] = schema.get("minimum", -MAX_INTEGER), schema.get("maximum", MAX_INTEGER)
    found["required"] = set(schema.get("required", ()))
    found["properties"] = {name: rules(member) for name, member in schema.get("properties", {}).items()}
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict):
            found[keyword] = rules(schema[keyword])
    return found


def test_every_published_type_has_its_payloads_permission_transport_and_stability(published):
    theirs = {e["type"]: (e["payload"], e["permission"], e["transport"], e["stability"]) for e in published["events"]}
    ours = {
        name: ([payload.__name__ for payload in entry.payloads], entry.permission, entry.transport, entry.stability)
        for name, entry in CATALOG.items()
        if not entry.has_context
    }
    assert ours == theirs
    assert len(ours) == 39


def test_every_published_payload_has_the_same_rules_but_for_our_added_fields(published):
    classes = {payload.__name__: payload for entry in CATALOG.values() for payload in entry.payloads}
    for name, theirs in published["schemas"].items():
        ours = rules(schema_of(classes[name]))
        for added in ADDED_FIELDS.get(name, ()):
            del ours["properties"][added]
        assert ours == rules(theirs), name
        assert classes[name].keeps_unknown_fields == theirs.get("additionalProperties", False), name


def test_our_own_types_are_beta_stay_off_the_bus_and_are_read_by_auditors():
    own = [entry for entry in CATALOG.values() if entry.has_context]
    assert {(entry.stability, entry.transport, entry.permission) for entry in own} == {
        ("beta", "durable", "audit:read")
    }
    assert (len(own), len(EVIDENCE_TYPES), len(LIVE_TYPES)) == (15, 12, 9)
    assert read_permission("custom.invoice.sent") == "audit:read"


def test_every_type_has_a_valid_schema_that_names_its_protected_fields():
    schemas = json_schemas()
    assert schemas.keys() == CATALOG.keys()
    for schema in {json.dumps(schema) for schema in schemas.values()}:
        Draft202012Validator.check_schema(json.loads(schema))
    assert protected_fields(schemas["tool.completed"]) == {
        "payload.input_digest": "hashed",
        "payload.result_digest": "hashed",
        "payload.external_reference": "external",
    }


def test_the_asyncapi_parser_accepts_our_document():
    if not (HERE.parent / "node_modules").exists() and not os.environ.get("NODE_PATH") and not os.environ.get("CI"):
        pytest.skip("needs: npm install --prefix tests --ignore-scripts --no-package-lock")
    parser = ["node", HERE / "parse_asyncapi.js"]
    parsed = subprocess.run(parser, input=asyncapi_yaml(), stdout=subprocess.PIPE, text=True, check=True)
    assert json.loads(parsed.stdout) == {"errors": [], "channels": list(CATALOG)}
