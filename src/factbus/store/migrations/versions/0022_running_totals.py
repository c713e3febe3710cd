"""Running totals for budgets and metrics, and a way into the access map by resource."""

from alembic import op

from factbus.store.columns import Flag, Number, Text, key, required

revision = "0022"
down_revision = "0021"

_DAY = 86_400 * 10**6
_SPLIT = 2**31


def upgrade() -> None:
    op.create_table(
        "budget_totals",
        key("tenant_id", Number),
        key("budget_id", Text),
        key("start", Number),
        required("spent", Number),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "metric_days",
        key("tenant_id", Number),
        key("series", Number),
        key("day", Number),
        key("additive", Flag),
        key("source", Text),
        *(required(name, Number) for name in ("samples", "high", "low", "latest")),
        sqlite_with_rowid=False,
    )
    op.execute(
        f"INSERT INTO metric_days SELECT tenant_id, series, time - (time % {_DAY} + {_DAY}) % {_DAY}, additive, source,"
        f" count(*), sum(value / {_SPLIT}), sum(value % {_SPLIT}), max(time) FROM metric_samples GROUP BY 1, 2, 3, 4, 5"
    )
    op.create_index("access_edges_by_resource", "access_edges", ["tenant_id", "basis", "resource"])
