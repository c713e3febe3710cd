"""`factbus export`, `verify` and `ledger`."""
