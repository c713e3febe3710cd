"""A token's labels."""

from alembic import op

from factbus.store.columns import Document, optional

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("tokens", optional("labels", Document()))
    op.execute("UPDATE tokens SET labels = '{}'")
