"""People who sign in through a provider, and the tokens that end with their access."""

from alembic import op

from factbus.store.columns import Bytes, Document, Flag, Instant, Number, Text, key, optional, required

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    op.add_column("tokens", optional("person_id", Text))
    op.add_column("tokens", optional("own_end", Instant))
    op.add_column("tokens", optional("is_sign_in", Flag))
    op.add_column("tokens", optional("other_roles", Document()))
    op.create_index("tokens_by_person", "tokens", ["person_id"])
    op.create_table(
        "people",
        key("id", Text),
        required("issuer", Text),
        required("subject", Text),
        required("address", Text),
        required("groups", Document()),
        optional("refresh_token", Bytes),
        required("signed_in_at", Instant),
        required("confirmed_at", Instant),
        required("access_until", Instant),
    )
    op.create_index("people_by_subject", "people", ["issuer", "subject"], unique=True)
    op.create_table("person_names", key("tenant_id", Number), key("pseudonym", Text), key("person_id", Text))
    op.create_index("person_names_by_person", "person_names", ["person_id"])
    op.create_table(
        "login_answers",
        key("code", Text),
        optional("person_id", Text),
        optional("tenant", Text),
        optional("refusal", Document()),
        required("expires_at", Instant),
    )
