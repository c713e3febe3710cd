"""The pages of the manual, for tests that run their examples."""

from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def manual_page(name):
    """The text of `NAME.md`, in whichever folder it is. A guide and a reference page of one name are read together."""
    pages = sorted(DOCS.rglob(f"{name.removesuffix('.md')}.md"))
    assert pages, f"The manual has no page {name}."
    return "\n".join(page.read_text("utf-8") for page in pages)
