"""Why a witness is not cosigning a log. Its cosignatures are in `ledger/signing/cosigned.py`."""

from sqlalchemy import Table

from factbus.store.columns import Document, Instant, Number, Text, key, metadata, required

# A row lasts until the next cosignature. `reported` lists the problems that have raised a finding meanwhile.
witness_problems = Table(
    "witness_problems",
    metadata,
    key("tenant_id", Number),
    key("witness", Text),
    required("problem", Text),
    required("since", Instant),
    required("reported", Document(list[str])),
)
