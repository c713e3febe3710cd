"""Nothing that depends on the master key can be added without deciding what a rotation does with it."""

import re
from pathlib import Path

import sqlalchemy as sa

import factbus
from factbus.server.feature import load_features
from factbus.store.columns import metadata
from tests.features.keys.conftest import ENCRYPTED

NOT_ENCRYPTED = {"hash", "last_hash", "frontier", "fingerprint", "header", "salt", "payload", "extensions", "key_check"}
NOT_ENCRYPTED_COLUMNS = {
    "access_edges.id",
    "access_sightings.edge",
    "archive_kinds.members",
    "archive_sections.ids",
    "execution_links.link",
    "view_series.digest",
}

# How often each module encrypts with a master key or derives from one.
USES = {
    # Stored in `ENCRYPTED_COLUMNS`.
    "features/inputs/rows.py": 1,
    "features/peers/specs.py": 1,
    "features/sso/people.py": 1,
    "features/webhooks/subscription_store.py": 1,
    "intake/quarantine.py": 1,
    # Replaced, or carried over, by the rotation itself.
    "features/keys/reencrypting.py": 1,
    "ledger/signing/keys.py": 2,
    "ledger/tenants.py": 2,
    "store/key_file.py": 1,
    "store/vault.py": 3,
    # Not stored, and meant to end with the key: a sign-in or a form that is under way, and the proof for recovery.
    "features/sso/sealing.py": 1,
    "server/console/context.py": 1,
    "features/tokens/tenants.py": 1,
}


def test_every_binary_column_is_encrypted_again_or_known_to_be_plain():
    load_features()
    binary = [it for table in metadata.tables.values() for it in table.c if isinstance(it.type, sa.LargeBinary)]
    unknown = {str(it) for it in binary if it.name not in NOT_ENCRYPTED} - NOT_ENCRYPTED_COLUMNS
    assert unknown == set(map(str, ENCRYPTED)), "Add it to ENCRYPTED_COLUMNS, or here if it is not encrypted."


def test_every_use_of_the_master_key_is_accounted_for():
    root, use = Path(factbus.__file__).parent, re.compile(r"\.(?:encrypt|derive)\b(?!_)")
    found = {str(path.relative_to(root)): len(use.findall(path.read_text())) for path in root.rglob("*.py")}
    assert {name: count for name, count in found.items() if count} == USES, "Make rotate-master carry it over."
