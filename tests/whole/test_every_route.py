"""Walks generated from the OpenAPI document, so that a new route is covered without anyone remembering to."""

import asyncio
import os
import re
from contextlib import suppress

import hypothesis
import pytest
import requests
import schemathesis

from factbus.server.http.authentication import needs_token

FOR_PRODUCERS = {
    *(f"POST /v1/{it}" for it in ("events", "traces", "logs", "metrics", "inputs", "tokens/predecessors")),
    "GET /v1/m/governance/rulebook",
}
READING_BY_POST = {"/v1/ledger/check"}
# Where a route asks more of a body than its schema can say.
BODIES = {
    "replace_policy": {"name": "x", "spec": {"cedar": "forbid (principal, action, resource) when { false };"}},
    "replace_workflow": {"name": "x", "steps": [{"ref": "a", "kind": "eventing-emit", "config": {"label": "x"}}]},
    "place_hold": {"name": "case"},
    "discard_quarantined": {"ids": ["x"]},
}
OUTBOUND_FIELDS = {"endpoint", "url"}
EXAMPLES_PER_ROUTE = int(os.environ.get("FUZZ_EXAMPLES", 5))


async def routes_of(server):
    document = await server.owner.ok("GET", "/openapi.json")
    routes = [
        (method.upper(), path, it) for path, methods in document["paths"].items() for method, it in methods.items()
    ]
    return document, [route for route in routes if needs_token(route[1])]


def least(schema, document):
    """The smallest value that a schema allows."""
    if "$ref" in schema:
        return least(document["components"]["schemas"][schema["$ref"].rpartition("/")[2]], document)
    if choices := schema.get("oneOf") or schema.get("anyOf"):
        return least(choices[0], document)
    if "const" in schema or "enum" in schema:
        return schema.get("const") or schema["enum"][0]
    match schema.get("type"):
        case "object":
            return {name: least(schema["properties"][name], document) for name in schema.get("required", ())}
        case "array":
            return [least(schema["items"], document)] * schema.get("minItems", 0)
        case "integer" | "number":
            return max(schema.get("minimum", 1), 1)
        case None:
            return {}
        case "boolean":
            return True
    if schema.get("format") == "date-time":
        return "2026-01-01T00:00:00Z"
    candidates = (*schema.get("examples", ()), "example", "0" * 64, "00000000-0000-7000-8000-000000000000")
    [fitting, *_] = [text for text in candidates if re.search(schema.get("pattern", ""), text)]
    return fitting


def least_request(operation, document):
    body = operation.get("requestBody", {}).get("content", {}).get("application/json")
    required = [it for it in operation.get("parameters", ()) if it["in"] == "query" and it["required"]]
    params = {it["name"]: least(it["schema"], document) for it in required}
    return {
        "json": BODIES.get(operation["operationId"]) or (body and least(body["schema"], document)),
        "params": params,
    }


async def add_what_the_demo_lacks(owner):
    await owner.ok("POST", "/v1/m/finops/budgets", {"name": "all", "limit_micro_usd": 10**9})
    await owner.ok("POST", "/v1/privacy/holds", {"name": "a case", "actor": "somebody"})


async def with_a_real_id(owner, path):
    """The path of a thing that exists, found in the list above it."""
    collection, has_id, rest = path.partition("/{id}")
    if not has_id:
        return re.sub(r"\{\w+\}", "example", path)
    items = (await owner.ok("GET", collection))["items"]
    assert items, f"the demo left nothing in {collection}"
    id = items[0].get("id") or items[0]["execution_id"]
    return re.sub(r"\{\w+\}", "1", f"{collection}/{id}{rest}")


async def test_every_route_refuses_no_token_a_low_role_and_another_tenant(start_after_demo):
    server, wrong = await start_after_demo(), []
    document, routes = await routes_of(server)
    nobody, stranger = server.using(None), await server.tenant("stranger")
    producer, viewer = await server.caller("producer"), await server.caller("viewer")
    await add_what_the_demo_lacks(server.owner)
    for method, template, operation in routes:
        path, request = await with_a_real_id(server.owner, template), least_request(operation, document)
        expectations = {"no token": (nobody, 401)}
        if f"{method} {path}" not in FOR_PRODUCERS:
            expectations["a producer"] = producer, 403
        if method != "GET" and path not in READING_BY_POST:
            expectations["a viewer"] = viewer, 403
        if "{id}" in template:
            expectations["another tenant"] = stranger, 404
        for who, (caller, status) in expectations.items():
            if (answer := await caller.request(method, path, **request)).status_code != status:
                wrong.append(f"{method} {template} gave {who} {answer.status_code}: {answer.text[:200]}")
    assert len(routes) > 100
    assert not wrong, "\n".join(wrong)


@pytest.mark.one_database
async def test_every_route_refuses_an_unknown_query_parameter_and_names_the_known_ones(server):
    _, routes = await routes_of(server)
    for method, template, operation in routes:
        if template.startswith("/v1/"):
            answer = await server.owner.request(method, re.sub(r"\{\w+\}", "1", template), params={"sinec": "x"})
            known = sorted(it["name"] for it in operation.get("parameters", ()) if it["in"] == "query")
            assert (answer.status_code, answer.json()["error"]["field"]) == (400, "sinec"), template
            assert answer.json()["error"]["hint"] == f"It takes {', '.join(known) or 'none'}."


def confined(value, url):
    """The body, with every address that the server might call replaced by our receiver's."""
    if isinstance(value, dict):
        return {name: url if name in OUTBOUND_FIELDS else confined(member, url) for name, member in value.items()}
    return [confined(member, url) for member in value] if isinstance(value, list) else value


async def fuzzing_session(server, routes):
    """A session that may do anything on the server, and the id of a real thing in each collection."""
    await add_what_the_demo_lacks(server.owner)
    fuzzer = await server.caller("owner", user="fuzzer", system_permissions=["system:read", "system:admin"])
    session = requests.Session()
    session.trust_env = False
    session.headers["Authorization"] = f"Bearer {fuzzer.token}"
    collections = {path.partition("/{id}")[0] for _, path, _ in routes if "/{id}" in path}
    return session, {it: (await with_a_real_id(fuzzer, it + "/{id}")).rpartition("/")[2] for it in collections}


@pytest.mark.timeout(100 * EXAMPLES_PER_ROUTE)
async def test_no_generated_request_breaks_the_server(start_after_demo, postgres, receiver):
    """Making up a request costs far more than answering it, so each goes to a server on either database."""
    servers = {"SQLite": await start_after_demo(), "PostgreSQL": await start_after_demo(postgres.create_database())}
    document, routes = await routes_of(servers["SQLite"])
    for _, _, operation in routes:
        del operation["security"]  # or half of the requests would only try bad tokens
    schema, broken = schemathesis.openapi.from_dict(document), {}
    sessions = {database: await fuzzing_session(server, routes) for database, server in servers.items()}

    def fuzz(operation):
        modes = [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]
        collection, has_id, _ = operation.path.partition("/{id}")

        @hypothesis.settings(max_examples=EXAMPLES_PER_ROUTE, phases=[hypothesis.Phase.generate])
        @hypothesis.given(hypothesis.strategies.one_of(modes), hypothesis.strategies.booleans())
        def call(case, is_real):
            case.body = confined(case.body, receiver.url)
            case.query = {name: value for name, value in (case.query or {}).items() if name != "wait"}
            for database, (session, real_ids) in sessions.items():
                if has_id and is_real:
                    case.path_parameters["id"] = real_ids[collection]
                answer = case.call(base_url=servers[database].url, session=session, timeout=30)
                if answer.status_code >= 500 or answer.status_code == 401:
                    broken[database, operation.label] = f"{answer.status_code} on {database}: {case.as_curl_command()}"

        with suppress(hypothesis.errors.Unsatisfiable):
            call()

    # Deletions come last, so that the others have something to work on.
    for method, path, _ in sorted(routes, key=lambda route: route[0] == "DELETE"):
        if path != "/v1/events/stream":  # which never ends
            await asyncio.to_thread(fuzz, schema[path][method])
    assert not broken, "\n".join(broken.values())
