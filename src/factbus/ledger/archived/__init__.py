"""What the database knows of archived records, and how a transaction reads them.

- A log's oldest records, up to `archived_through`, are in segments. The tree and the indexes still cover them.
- Each section of 1,024 keeps a summary, so that selecting, counting and the duplicate check never need the archive.
- The summary says which payloads exist. One that it has removed is never shown, whatever a file still holds.
- A record that also has a row in `records` is read from there.
"""
