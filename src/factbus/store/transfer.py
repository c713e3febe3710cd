"""Goes when backups has switched."""

from factbus.store.copying import copy_tables

__all__ = ["copy_tables"]
