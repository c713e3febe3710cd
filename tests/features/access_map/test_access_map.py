"""The access map, and how far it has drifted from what is permitted and declared."""

import random

import pytest

from tests.support.facts import an_event

EDGES = "/v1/m/accessgraph/edges"


def edge(resource, mode="read", signal="pg_audit", **fields):
    return an_event("edge.observed", ResourceRef=resource, Mode=mode, Source=signal, **fields)


async def resources(caller, **query):
    return [each["resource"] for each in (await caller.ok("GET", EDGES, **query))["items"]]


async def test_sightings_merge_in_any_order_and_a_claim_or_grant_is_never_one_of_them(owner):
    await owner.publish(edge("orders", ObservedAt="2026-01-02T00:00:00Z", Confidence="approximate"))
    assert (await owner.ok("GET", EDGES))["items"][0]["confidence"] == "approximate"
    await owner.publish(
        edge("orders", ObservedAt="2026-01-01T00:00:00Z", Confidence="approximate"),
        edge("orders", signal="otel", ObservedAt="2026-01-03T00:00:00Z"),
        edge("claimed", signal="mcp_annotation"),
        edge("granted", signal="policy"),
    )
    assert (await owner.ok("GET", EDGES))["items"] == [
        {
            "origin_kind": "agent",
            "origin": "invoice-reviewer",
            "resource_kind": "postgres.table",
            "resource": "orders",
            "mode": "read",
            "count": 3,
            "first_seen": "2026-01-01T00:00:00Z",
            "last_seen": "2026-01-03T00:00:00Z",
            "sources": ["otel", "pg_audit"],
            "confidence": "attributed",
        }
    ]
    assert await resources(owner, basis="declared") == ["claimed"]
    assert await resources(owner, basis="permitted") == ["granted"]


async def test_pages_and_filters_cope_with_any_name(owner):
    huge = "z" + random.Random(1).randbytes(4000).hex()
    names = ["a%", "a\x00", "a␀", "ab", "B", "é"]
    everything_huge = dict.fromkeys(("OriginRef", "ResourceKind", "ToolRef"), huge)
    await owner.publish(*map(edge, names), *(edge(huge + end, "write", huge, **everything_huge) for end in "12"))

    found, query = [], {"limit": 2, "origin": "invoice-reviewer"}
    while query.get("cursor", True):
        page = await owner.ok("GET", EDGES, **query)
        found, query["cursor"] = found + [each["resource"] for each in page["items"]], page["cursor"]
    assert found == ["B", "a%", "ab", "a␀", "é"]
    assert await resources(owner, resource="a*") == found[1:4]
    assert len(await resources(owner, origin=huge)) == 2
    assert len(await resources(owner, resource=huge + "1")) == 1
    assert (await owner.get(EDGES, params={"cursor": "nonsense"})).status_code == 400


async def test_drift_sets_what_was_seen_against_grants_and_declarations(owner):
    await owner.publish(
        *(edge(name, mode, "policy") for name, mode in [("shop.*", "read"), ("log", "write"), ("log", "read")]),
        edge("archive[1]*", "readwrite", "policy", OriginRef="*"),
        edge("unused", "write", "policy"),
        *(edge(name, signal="mcp_annotation", ResourceKind="mcp.tool") for name in ("crm/find", "crm/list", "crm/ok")),
        edge("shop.orders"),
        edge("shop.orders", "write", ToolRef="mcp__crm__find"),
        edge("shop.stock", "unknown"),
        edge("log", "readwrite"),
        edge("archive[1].old", "unknown"),
        edge("unused"),
        edge("crm/list", "readwrite", ResourceKind="mcp.tool"),
    )
    drift = await owner.ok("GET", "/v1/m/accessgraph/drift")
    assert {name: [(each["resource"], each["mode"]) for each in drift[name]] for name in drift["counts"]} == {
        "observed_not_permitted": [("crm/list", "readwrite"), ("shop.orders", "write"), ("unused", "read")],
        "permitted_not_used": [("unused", "write")],
        "contradicted_declarations": [("crm/find", "read"), ("crm/list", "read")],
        "undetermined": [("shop.stock", "unknown")],
    }
    assert drift["contradicted_declarations"][0]["observed"]["resource"] == "shop.orders"


async def test_editing_a_file_of_grants_withdraws_what_was_removed_even_back_to_an_old_version(owner, cli, tmp_path):
    async def import_(resources_):
        grant = f"{{origin: bot, resource_kind: file, resource: {resources_}, mode: read}}"
        (tmp_path / "grants.yaml").write_text(f"grants:\n- {grant}")
        imported = (await cli("import", "grants", tmp_path / "grants.yaml", "--json")).json["imported"]
        return imported, await resources(owner, basis="permitted")

    assert await import_("[a, b]") == (2, ["a", "b"])
    assert await import_("[b, a]") == (0, ["a", "b"])
    assert await import_("[b]") == (1, ["b"])
    assert await import_("[a, b]") == (2, ["a", "b"])


@pytest.mark.one_database
async def test_a_producer_cannot_grant_itself_access(server, cli, tmp_path):
    (tmp_path / "grants.yaml").write_text("- {origin: bot, resource_kind: file, resource: '*', mode: read}")
    ran = await cli("import", "grants", tmp_path / "grants.yaml", token=(await server.caller("producer")).token)
    assert (ran.code, "ingest:admin" in ran.err) == (1, True)


async def test_filtered_drift_is_the_matching_part_of_the_whole(owner):
    rng, path = random.Random(5), "/v1/m/accessgraph/drift"
    names, patterns = ["ab", "abc", "acb", "b"], ["*", "a*", "a*b", "*b", "*c*"]

    def some(count, signal, choices):
        for _ in range(count):
            yield edge(rng.choice(choices), rng.choice(["read", "write"]), signal, OriginRef=rng.choice(choices))

    await owner.publish(
        *some(12, "pg_audit", names), *some(12, "policy", names + patterns), *some(6, "mcp_annotation", names)
    )
    whole = await owner.ok("GET", path)
    assert sum(map(bool, whole["counts"].values())) == 3
    for column in ("origin", "resource"):
        for name in ["ab", "b", "a*", "ab*", "a*b", "*b", "nobody"]:
            part = await owner.ok("GET", path, **{column: name})
            for kind in whole["counts"]:
                fits = (lambda it: it.startswith(name[:-1])) if name.endswith("*") else name.__eq__  # noqa: B023
                assert part[kind] == [each for each in whole[kind] if fits(each[column])], (column, name, kind)
