"""However many edges there are, the map draws few, and hides no drift."""

import html
import re
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factbus.features.access_map.api import Edge
from factbus.features.access_map.graph import MAX_BOLD_LINES, MAX_NODES, MarkedEdge, draw
from tests.support.facts import an_event

NOW = datetime(2026, 8, 23, tzinfo=UTC)
names = st.text("abc./*", max_size=6)


def an_edge(origin, resource, mode="read", source="pg_audit"):
    return an_event("edge.observed", OriginRef=origin, ResourceRef=resource, Mode=mode, Source=source)


def nodes(page):
    """Each node's label and address."""
    found = re.findall(r'data-node="[^"]*"\s+href="([^"]*)"[^>]*>\s*<b class="clip">([^<]*)', page)
    return {label: html.unescape(address) for address, label in found}


@settings(max_examples=40)
@given(st.lists(st.tuples(names, names, st.booleans()), min_size=30, max_size=150))
def test_every_edge_is_counted_in_a_node_and_every_node_has_a_line(edges):
    graph = draw(
        [
            MarkedEdge(
                Edge("agent", origin, "table", resource, "read", 1, NOW, NOW, [], ""), "drift" if drifts else None
            )
            for origin, resource, drifts in edges
        ]
    )
    bold = [line for line in graph.lines if line.is_bold]
    assert len(bold) <= MAX_BOLD_LINES
    assert sum(line.accesses for line in graph.lines) == len(edges)
    for side, column in enumerate((graph.origins, graph.resources)):
        assert len(column) <= MAX_NODES
        assert sum(node.accesses for node in column) == len(edges)
        assert sum(node.drifting for node in column) == sum(drifts for *_, drifts in edges)
        assert {line[side] for line in bold} == set(range(len(column)))


@pytest.mark.one_database
async def test_among_two_thousand_edges_the_one_that_drifts_is_two_clicks_away(console, owner):
    edges = [an_edge(f"team{n % 8}-bot{n % 80}", f"schema{n % 25}.table{n}") for n in range(1999)]
    await owner.publish(*edges, an_edge("team7-bot79", "schema24.salaries", "write"))
    assert 'path class="drift" d="M0' not in await console.page("/console/access")

    await owner.publish(an_edge("*", "*", source="policy"))
    page = await console.page("/console/access")
    assert page.count('class="bold"') <= MAX_BOLD_LINES
    assert len(nodes(page)) == 8 + MAX_NODES
    assert page.count('path class="drift" d="M0') == 1
    assert "All 2,000 Reads 1,999 Writes 1 Drift 1" in await console.read("/console/access")
    rest = await console.page(nodes(page)[next(label for label in nodes(page) if label.endswith("others"))])
    assert len({label for label in nodes(page) | nodes(rest) if label.startswith("schema")}) == 25
    page = await console.page(nodes(await console.page(nodes(page)["team7-*"]))["schema24.*"])
    assert {"team7-bot79", "schema24.salaries"} <= nodes(page).keys()
    assert ('path class="write" d="M0' in page, 'path class="read" d="M0' in page) == (True, True)
    assert list(nodes(await console.page("/console/access?show=drift"))) == ["team7-bot79", "schema24.salaries"]
