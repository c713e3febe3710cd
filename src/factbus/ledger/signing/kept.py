"""Goes when backups has switched."""

from factbus.ledger.signing.checkpoints import CheckpointFiles

KeptCheckpoints = CheckpointFiles
