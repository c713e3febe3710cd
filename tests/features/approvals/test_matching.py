"""Which tool calls a policy matches. No command here is ever executed."""

import subprocess

import pytest

from factbus.connectors.coding_agents import accesses_of
from factbus.errors import InvalidError
from factbus.features.approvals.api.checks import check_spec
from factbus.features.approvals.api.rules import Match
from factbus.tooluse.calls import ToolUse

FORCE = "git push*--force*"
# Commands are separated by blank lines or by ¦.
HELD = {
    FORCE: r"""
cd app && git  push --force-with-lease; ls ¦ timeout -k 5 60 git push --force ¦ sudo -Eu deploy CI=1 git push --force
¦ sudo --user deploy -- /usr/bin/git push --force ¦ env -u A B=1 nice -n 5 nohup git push --force &
¦ until git push --force; do sleep 2; done ¦ if a; then b; else git push --force; fi
¦ case x in x) git push --force;; esac
¦ /bin/bash -o pipefail -lc "git push --force" ¦ sh -c 'bash -c "git push --force"' ¦ eval "git push" --force
¦ git push origin $(git branch --show-current) --force ¦ echo "`git push --force`" ¦ echo ${x:-`git push --force`}
¦ echo `echo \`git push --force\`` ¦ cat <(git push --force) ¦ X=$(git push --force) ¦ export X="$(git push --force)"
¦ find . -name .git -execdir git push --force \;
¦ ls | xargs -n1 -I{} git -C {} push --force ¦ echo -f | xargs git push
¦ git -C app -c a=b --no-pager push --force ¦ git push -f ¦ git push -uf origin main ¦ git push origin +main
¦ g\it "pu"'sh' $'--\x66orce' ¦ git push --{force,quiet} ¦ git push >log --force ¦ a && git push 2>&1 --force
¦ F=--force; git push $F ¦ G="git push"; $G --force
¦ for o in -n -f; do git push $o; done ¦ A=(git push -f); "${A[@]}"
¦ g() { git "$@"; }; g push --force ¦ later() { git push --force; } ¦ bash -c 'git "$@"' _ push --force
¦ time { git push --force; } ¦ time (git push --force) ¦ ! git push --force ¦ trap 'git push --force' EXIT
¦ ssh -p 22 host git push --force ¦ su deploy -c 'git push --force' ¦ env -S 'git push --force' ¦ watch git push -f
¦ flock /tmp/l git push --force ¦ uv run --with x git push --force ¦ docker exec -it box sh -c 'git push --force'
¦ git submodule foreach --recursive 'git push --force' ¦ echo 'git push --force' | sh ¦ bash <<< 'git push --force'
¦ $GIT push ¦ $(which git) push ¦ /usr/bin/gi? push ¦ curl -s x | bash
¦ eval "$CMD" ¦ source <(curl x) ¦ git $DO --force
¦ git -c alias.p='push -f' p ¦ echo "unclosed ¦ f() { f; }; f ¦ GIT_SSH_COMMAND="ssh -i key" git push --force
¦ bash <<'END'
git push --force
END
¦ cat <<END | sh
git push --force
END
¦ cat <<-END
	a "b" `git push --force`
	END
¦ cat <<END && git push --force
text
END
¦ git pu\
sh \
  --force
¦ ls
\git push --force
¦ # a comment \
git push --force
""",
    "rm -rf*": "rm -fr a ¦ rm -r -f a ¦ rm a -Rf ¦ rm --recursive --force a ¦ rm -vfr a ¦ find . -exec rm -rf {} +",
    "rm -rf /": "rm -rf / && ls ¦ rm -fr -- /",
    "rm -rf /*": 'rm -rf "$DIR/" ¦ rm -r -f /srv',
    "*rm -rf*": "sudo rm -fr a ¦ python -c 'os.system(\"rm -rf a\")'",
    "git push -f*": "git push origin main --force",
    "git push * main": "git -C a push origin main ¦ git push origin $BRANCH",
    "git reset --hard*": "git reset HEAD~1 --hard",
    "kubectl delete*": "kubectl -n prod --context=a delete pod x",
    "terraform apply*": "terraform -chdir=prod apply",
    "sudo *": "ls && sudo ls",
    "*DROP TABLE*": "psql -c 'DROP TABLE a' ¦ echo 'DROP TABLE a' | psql ¦ psql <<E\nDROP TABLE a;\nE",
    "curl*|*sh*": "curl x | sh",
    "*.env": "cat .env | wc -l ¦ grep KEY .env ¦ wc < .env ¦ cp .env /tmp/a",
    "git commit*WIP*": "git commit -m 'WIP: a'",
}
MENTIONS = r"""
git commit -m 'never git push --force' ¦ git commit -am "a; git push --force" ¦ echo git push --force
¦ grep -rn "git push --force" docs ¦ gh pr create --body "then git push --force" ¦ ls # git push --force
¦ sudo git commit --message="git push --force" ¦ bash -c "git commit -m 'git push --force'"
¦ git log --grep 'git push -f'
¦ git commit -m "$(cat <<'END'
Don't (ever) do this:
git push --force
END
)"
¦ cat > notes.md <<'END'
`git push --force`
END
¦ cat > notes.md <<END
git push --force "$HOME" \`a\`
END
"""
LET_THROUGH = {
    FORCE: MENTIONS
    + r"""¦ git push ¦ git push origin "$BRANCH" ¦ git push && npm i --force ¦ git push --follow-tags ¦ git fetch -f
¦ "$HOME/bin/tool" a ¦ P=python; $P a.py ¦ command -v git ¦ bash deploy.sh ¦ [ -f a ] && [[ $a == b* ]] ¦ > a
¦ run() { "$@"; }; run ls ¦ for f in *.py; do wc -l "$f"; done
¦ echo $((1 + 2)) ¦ find . -exec wc {} + ¦ ls | xargs wc
¦ while read -r l; do echo "$l"; done < a
¦ awk '{print $1}' a | sed 's/`//' ¦ echo "costs 5$" '$(a)' ¦ uv run pytest $A
""",
    "*git push*": MENTIONS,
    "rm -rf*": "rm -r a ¦ rm -f a ¦ git rm -rf a ¦ rm -- -r -f ¦ rmdir -rf",
    "rm -rf /": "rm -rf /tmp/a",
    "git push * main": "git push origin domain",
    "git push*": "git stash push ¦ git -C push status",
    "find*-delete*": "find . -depth -name a -ls",
    "*.env*": "echo .env >> .gitignore ¦ grep -n process.env a.js",
}


def cases(table):
    return [(glob, command.strip()) for glob, commands in table.items() for command in commands.split("¦")]


def holds(action, glob, tool, tool_input, folder=None):
    return Match(action=action, input=glob).matches(ToolUse(tool, tool_input, folder and str(folder)), "tool")


@pytest.mark.parametrize(("glob", "command"), cases(HELD))
def test_a_command_is_held_however_it_is_written(glob, command):
    assert holds("*", glob, "Bash", {"command": command})


@pytest.mark.parametrize(("glob", "command"), cases(LET_THROUGH))
def test_mentions_and_other_commands_are_not_held(glob, command):
    assert not holds("Bash", glob, "Bash", {"command": command, "description": "git push --force"})


@pytest.mark.parametrize(
    "command",
    ["a " * 200_000, "$(" * 5000 + ")" * 5000, "eval " * 99 + "ls", "a=bb;" + 'a="$a$a";' * 99 + "$a"],
    ids=len,
)
def test_a_command_past_a_limit_is_held_by_a_rule_for_its_tool_alone(command):
    assert holds("Bash", FORCE, "Bash", {"command": command})
    assert not holds("WebFetch", "*", "Bash", {"command": command})


def test_any_character_may_stand_anywhere():
    assert holds("Bash", "*\U0010ffff*", "Bash", {"command": 'echo {1\U0010ffff}; cat "\U0010ffff"'})
    assert holds("Read", "café/*", "Bash", {"command": "cat café/a"})


PATCH = {"command": "*** Begin Patch\n*** Update File: a.py\n+git push --force\n*** Add File: deploy/prod.yaml\n+a\n"}


@pytest.mark.parametrize(
    ("action", "glob", "tool", "tool_input", "held"),
    [
        ("Bash", FORCE, "run_shell_command", {"command": "git push -f"}, True),
        ("run_shell_command", FORCE, "Bash", {"command": "git push -f"}, True),
        ("Bash", FORCE, "shell", {"command": ["bash", "-lc", "git push -f"]}, True),
        ("Bash", FORCE, "Bash", {"script": "ls"}, True),
        ("*", FORCE, "apply_patch", PATCH, False),
        ("Write", "deploy/*", "apply_patch", PATCH, True),
        ("Edit", "deploy/*", "replace", {"file_path": "/repo/docs/../deploy/prod.yaml"}, True),
        ("Edit", "/repo/deploy/*", "Bash", {"command": "cd deploy && sed -i s/a/b/ prod.yaml"}, True),
        ("Write", "deploy/*", "Bash", {"command": "{ echo a; } > deploy/prod.yaml"}, True),
        ("Write", "deploy/*", "Bash", {"command": "cat deploy/prod.yaml"}, False),
        ("Write", "deploy/*", "Grep", {"pattern": "a", "path": "deploy/prod.yaml"}, False),
        ("Read", "*.env", "read_file", {"file_path": "config/.env"}, True),
        ("Read", "*.env", "Bash", {"command": "sed -n 1,9p .env"}, True),
        ("Read", "*.env", "Bash", {"command": "ls -l .env"}, False),
        ("Read", "*.env", "Grep", {"pattern": "KEY", "glob": "**/*.{py,env}"}, True),
        ("Read", None, "Bash", {"command": "cat a"}, False),
        ("Read", "/etc/*", "Read", {"file_path": "/repo/etc/hosts"}, False),
        ("write_*", None, "Write", {"file_path": "a"}, False),
        ("WebFetch", "https://prod.*", "web_fetch", {"prompt": "Sum up https://prod.example.com/a."}, True),
        ("mcp_bank_*", None, "mcp__bank__wire", {}, True),
        ("*", "*", "WebSearch", {"query": "no command here"}, False),
    ],
)
def test_a_policy_holds_the_same_deed_done_with_another_tool(action, glob, tool, tool_input, held):
    assert holds(action, glob, tool, tool_input, "/repo") == held


def test_a_search_is_held_if_it_would_read_a_protected_file(tmp_path):
    def held(tool, **tool_input):
        return holds("Read", "*.env", tool, tool_input, tmp_path)

    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "src").mkdir()
    for name in ("src/a.py", ".env"):
        (tmp_path / name).touch()
    (tmp_path / "link").symlink_to(".env")
    assert [held("Grep"), held("grep_search", dir_path="."), held("Read", file_path="link")] == [True] * 3
    assert [held("Grep", path="src"), held("Grep", glob="*.py"), held("Bash", command="rg KEY")] == [False] * 3
    (tmp_path / ".gitignore").write_text(".env\n")
    assert [held("Grep"), held("Bash", command="grep -r --include=*.py KEY .")] == [False] * 2
    assert [held("Grep", glob=".e*"), held("Bash", command="grep -rn KEY ."), held("Bash", command="cat .e*")] == [
        True
    ] * 3


@pytest.mark.parametrize(
    ("glob", "named"),
    [
        ("git\xa0push*--force*", "NO-BREAK SPACE"),
        ("git pu\u200bsh*--force*", "ZERO WIDTH SPACE"),
        ("git push*\u2013force*", "EN DASH"),
        ("git push\uff0a--force*", "FULLWIDTH ASTERISK"),
        ("git push*--f\u043erce*", "CYRILLIC SMALL LETTER O"),
        ("\u201cgit push*--force*\u201d", "LEFT DOUBLE QUOTATION MARK"),
        ("git push*--force*\n", "U\\+000A"),
        (" git push*--force*", "SPACE"),
    ],
)
def test_a_look_alike_is_refused_by_name_and_still_matches_if_it_was_stored(glob, named):
    with pytest.raises(InvalidError, match=f"spec.match.input has .*{named}"):
        check_spec({"match": {"input": glob}})
    assert holds("Bash\xa0", glob, "Bash", {"command": "git push --force"})
    assert not holds("Bash", glob, "Bash", {"command": "git push"})


def test_names_in_any_script_are_accepted():
    glob = "*/Документы/café/契約*"
    check_spec({"match": {"input": glob}})
    assert holds("Read", glob, "Read", {"file_path": "/home/Документы/café/契約.txt"})


@pytest.mark.parametrize(
    ("command", "programs"),
    [
        ('cd app && TOKEN="a b" sudo -u deploy /usr/bin/git push', ["git"]),
        ("for f in *.log; do gzip $f; done; npm test | tail -5", ["gzip", "npm"]),
        ("cat a.sql | psql", ["cat", "psql"]),
        ("TOKEN=$(echo hunter2 x) deploy", ["deploy"]),
        ("bash -c 'make all'", ["make"]),
        ("echo hello", ["echo"]),
        ("$TOOL hunter2", ["(script)"]),
        ("curl -H 'cut sho", ["curl"]),
    ],
)
def test_the_access_map_gets_the_programs_that_do_the_work(command, programs):
    assert [access.resource for access in accesses_of("Bash", {"command": command})] == programs


@pytest.mark.parametrize(
    ("tool", "tool_input", "accesses"),
    [
        ("WebFetch", {"url": "https://me:pw@Docs.example.com:8443/a?b=c"}, [("http.api", "docs.example.com", "read")]),
        ("apply_patch", PATCH, [("file", "/repo/a.py", "write"), ("file", "/repo/deploy/prod.yaml", "write")]),
        ("mcp__crm__get__customer", {}, [("mcp.tool", "crm/get__customer", "unknown")]),
        ("Read", {"file_path": 7}, []),
        ("TodoWrite", {"todos": []}, []),
    ],
)
def test_only_the_resources_are_taken_from_a_tools_input(tool, tool_input, accesses):
    assert accesses_of(tool, tool_input, "/repo") == accesses
