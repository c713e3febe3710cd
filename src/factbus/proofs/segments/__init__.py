"""The archive's files, as docs/reference/archive.md describes them. Only `parquet` imports the Parquet library."""
