"""Tokens get groups, and an approval remembers its agent and who may decide it."""

import sqlalchemy as sa
from alembic import op

from factbus.store.columns import Document, Flag, Text, optional

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column("tokens", sa.Column("groups", Document(), nullable=False, server_default="[]"))
    op.add_column("approvals", sa.Column("voter_groups", Document(), nullable=False, server_default="{}"))
    op.add_column("approvals", sa.Column("quorums", Document(), nullable=False, server_default="[]"))
    op.add_column("approvals", sa.Column("independent", Flag, nullable=False, server_default=sa.false()))
    op.add_column("approvals", optional("agent", Text))
