import ast
from collections import defaultdict
from pathlib import Path

import factbus

SOURCE = Path(factbus.__file__).parent


def test_no_public_class_name_is_defined_twice():
    """So that searching for a name finds the one thing that it means."""
    places = defaultdict(list)
    for file in SOURCE.rglob("*.py"):
        for node in ast.parse(file.read_text("utf-8")).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                places[node.name].append(str(file.relative_to(SOURCE)))
    assert len(places) > 500
    assert {name: files for name, files in places.items() if len(files) > 1} == {}
