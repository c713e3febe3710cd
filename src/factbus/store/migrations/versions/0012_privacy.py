"""A token's labels, retention's readings of the clock, and retry delays whose minutes are written `m`."""

import json

import sqlalchemy as sa
from alembic import op

from factbus.store.columns import Document, Instant, Number, key, optional, required

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("tokens", optional("labels", Document()))
    op.execute("UPDATE tokens SET labels = '{}'")
    op.create_table(
        "clock_readings",
        key("tenant_id", Number),
        key("uptime", Number),
        required("wall_time", Instant),
        required("size", Number),
    )
    subscriptions = sa.table("subscriptions", sa.column("id"), sa.column("options", Document()))
    for id, options in op.get_bind().execute(sa.select(subscriptions)).all():
        if "M" in (delays := json.dumps(options.get("retry_delays"))):
            lowered = options | {"retry_delays": json.loads(delays.replace("M", "m"))}
            op.get_bind().execute(sa.update(subscriptions).filter_by(id=id).values(options=lowered))
