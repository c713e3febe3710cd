"""The console's first page: what is happening, and what needs a person."""
