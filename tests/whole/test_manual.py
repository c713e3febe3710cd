import re
import shlex

import pytest
from cyclopts import App

from factbus.access.roles import PERMISSIONS, ROLES
from factbus.cli import COMMANDS, load
from tests.support.manual import manual_page
from tools.commands_page import commands_page
from tools.pages import DOCS, PAGES

README = DOCS.parent / "README.md"
INDEX = DOCS / "README.md"
MANUAL = [README, *sorted(DOCS.rglob("*.md"))]


def path_of(page):
    return str(page.relative_to(DOCS.parent))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_current(name):
    assert (DOCS / name).read_text() == PAGES[name](), "run `make docs`"


def test_every_command_takes_json():
    headings = [line for line in commands_page().splitlines() if line.startswith("### ")]
    speaking_a_protocol = ("### `factbus hook", "### `factbus mcp")
    assert [line for line in headings if "--json" not in line and not line.startswith(speaking_a_protocol)] == []


def test_the_index_leads_to_every_page():
    pages = [page.relative_to(DOCS) for page in MANUAL if page not in (README, INDEX)]
    assert [page for page in pages if f"({page})" not in INDEX.read_text()] == []


@pytest.mark.parametrize("page", MANUAL, ids=path_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", MANUAL, ids=path_of)
def test_every_command_in_an_example_parses(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "factbus.toml").write_text(blocks(DOCS / "guides/operations.md", "toml")[0])
    typed = re.findall(r"^\$ .*", "".join(blocks(page, "console")), re.MULTILINE)
    script = "\n".join([*blocks(page, "(?:sh|bash)"), *typed]).replace("\\\n", " ")
    for line in re.findall(
        r"(?:^|\$ |\| |\$\()factbus ((?:\"[^\"\n]*\"|'[^'\n]*'|[^\n|<>)&;#])*)", script, re.MULTILINE
    ):
        command, *arguments = shlex.split(line)
        assert command in COMMANDS, line
        if isinstance(app := load(command), App):
            app.parse_args(arguments, exit_on_error=False, print_error=False)


def test_the_table_of_permissions_is_the_codes():
    rows = re.findall(r"^\| `(\w+:[\w:-]+)` \| (.*) \| (.*) \|$", manual_page("access"), re.MULTILINE)
    holders = {name: ", ".join(role for role in ROLES if name in ROLES[role]) or "none" for name in PERMISSIONS}
    assert rows == [(name, allows, holders[name]) for name, allows in PERMISSIONS.items()]


@pytest.mark.one_database
async def test_the_example_policy_is_accepted(owner):
    [cedar] = blocks(DOCS / "guides/access.md", "cedar")
    assert (await owner.ok("POST", "/v1/m/governance/policies", {"name": "payroll", "spec": {"cedar": cedar}}))[
        "enabled"
    ]
