"""Indexes for search: records by subject, name and time, runs by every actor, and the access map by time."""

import sqlalchemy as sa
from alembic import op

from factbus.store.columns import Bytes, Instant, Number, Text, key, required

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.create_table(
        "subject_records",
        key("tenant_id", Number),
        key("segment", Number),
        key("subject", Number),
        key("seq", Number),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "subject_names",
        key("tenant_id", Number),
        key("term", Text),
        key("subject", Number),
        key("permission", Text),
        required("seq", Number),
        sqlite_with_rowid=False,
    )
    op.create_index("subject_names_by_seq", "subject_names", ["tenant_id", "seq"])
    op.create_table(
        "block_times",
        key("tenant_id", Number),
        key("day", Number),
        key("block", Number),
        required("earliest", Instant),
        required("latest", Instant),
        sqlite_with_rowid=False,
    )
    op.create_index("identities_by_value", "identities", ["value"], postgresql_using="hash")

    op.create_table(
        "execution_actors",
        key("tenant_id", Number),
        key("actor_id", Text),
        key("first_seq", Number),
        sqlite_with_rowid=False,
    )
    op.create_index("execution_actors_by_run", "execution_actors", ["tenant_id", "first_seq"])
    # A run whose payloads are gone is not folded again, and keeps the one actor that is known of it.
    op.execute(
        """INSERT INTO execution_actors SELECT tenant_id,
        CASE WHEN substr(actor_id, 1, 6) = 'agent:' THEN substr(actor_id, 7) ELSE actor_id END, first_seq
        FROM executions WHERE actor_id IS NOT NULL"""
    )

    op.add_column("access_edges", sa.Column("id", Bytes))
    op.create_index("access_edges_by_id", "access_edges", ["id"])
    op.create_table(
        "access_sightings",
        key("tenant_id", Number),
        key("seq", Number),
        required("edge", Bytes),
        required("at", Instant),
        sqlite_with_rowid=False,
    )
    op.create_index("access_sightings_by_edge", "access_sightings", ["edge", "at"])
    op.create_index("access_sightings_by_time", "access_sightings", ["tenant_id", "at"])

    # Both views read the log again from its start. They keep their rows, and count nothing twice.
    for view in ("executions", "access"):
        op.execute(
            f"""INSERT INTO cursors SELECT tenant_id, 'kept/{view}', max(seq) FROM cursors
            WHERE name IN ('view/{view}', 'kept/{view}') GROUP BY tenant_id
            ON CONFLICT (tenant_id, name) DO UPDATE SET seq = excluded.seq"""
        )
        op.execute(f"DELETE FROM cursors WHERE name = 'view/{view}'")
