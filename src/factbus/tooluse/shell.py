"""The commands that a shell command line would run, found by parsing it. Nothing is executed.

- Every command counts, in whatever branch, loop, function or substitution it stands.
- A wrapper such as `sudo` or `bash -c` is a command, and so is what it runs.
- A variable that the line itself sets has that value. Any other expansion is `UNKNOWN`.
- A script is not `understood` if it does not parse, is past a limit, or runs a program whose name is unknown.
"""

import re
from dataclasses import dataclass, field
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from factbus.tooluse.commands import UNKNOWN, ShellCommand, ShellScript
from factbus.tooluse.tools import in_folder
from factbus.tooluse.wrappers import InnerCommand, InnerScript, run_by

MAX_CHARACTERS = 200_000
MAX_COMMANDS = 2000
MAX_DEPTH = 16

_SIMPLE_COMMANDS = {"command", "declaration_command", "unset_command"}
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_BRACES = re.compile(r"\{([^{},]*(?:,[^{},]*)+)\}")
_VARIABLE = re.compile(r"\$\{?(\w+|[@*])(?:\[[@*]\])?(?::?[-=]([^$`]*))?\}?")
_WORD_BREAK = "\ufffe"  # where an unquoted expansion splits a word


class _TooComplexError(Exception):
    pass


@dataclass
class _Redirections:
    """`arguments` are words after a redirection, which the grammar files under it."""

    stdin: str | None = None
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    arguments: list[Node] = field(default_factory=list)


def parse_script(source: str) -> ShellScript:
    reader = _ScriptReader()
    try:
        reader.read(source)
        for name in reader.functions.keys() - reader.called:
            reader.visit(reader.functions[name])
    except (_TooComplexError, RecursionError):
        reader.script.understood = False
    return reader.script


@cache
def _bash() -> Language:
    return Language(tree_sitter_bash.language())


def _text(node: Node | None) -> str:
    return _from_ascii(node.text or b"") if node else ""


def _as_ascii(source: str) -> bytes:
    """The grammar's scanner passes characters to C's `isdigit`, which crashes the process on a high code point."""
    return re.sub(r"[^\0-\x7f]", lambda found: f"%U{ord(found[0]):06x}", source).encode()


def _from_ascii(source: bytes) -> str:
    return re.sub(
        r"%U(?!0000[0-7])((?:0[0-9a-f]|10)[0-9a-f]{4})", lambda found: chr(int(found[1], 16)), source.decode()
    )


class _ScriptReader:
    def __init__(self) -> None:
        self.script = ShellScript()
        self.functions: dict[str, Node] = {}
        self.called: set[str] = set()
        self._variables: dict[str, str] = {}
        self._folder: str | None = None
        self._stdin: str | None = None
        self._depth = 0
        self._steps = 0
        self._expanded_characters = 0

    def read(self, source: str) -> None:
        self.script.sources.append(source)
        self.visit(self._parse(source))

    def visit(self, node: Node, outer: _Redirections | None = None) -> None:
        """`outer` are redirections that the grammar puts around a list or pipeline, and that are its last command's."""
        self._count_step()
        children = [child for child in node.named_children if child.type != "comment"]
        match node.type:
            case kind if kind in _SIMPLE_COMMANDS:
                self._simple_command(node, outer or _Redirections())
            case "redirected_statement":
                self._redirected(node, outer or _Redirections())
            case "list" | "negated_command":
                for child in children:
                    self.visit(child, outer if child == children[-1] else None)
            case "pipeline":
                self._pipeline(node, children, outer)
            case "variable_assignment":
                self._assign(node)
            case "function_definition":
                name = _text(node.child_by_field_name("name"))
                if name in self.functions:
                    self.visit(self.functions[name])
                self.functions[name] = node.child_by_field_name("body") or children[-1]
            case "for_statement":
                self._loop(node)
            case "command_substitution" if _text(node).lstrip().startswith("`"):
                self.read(re.sub(r"\\([`$\\])", r"\1", _text(node).strip()[1:-1]))
            case "word" | "regex" if re.search(r"(?<!\\)(`|\$\()", _text(node)):
                self._expand(_text(node))  # the grammar misses substitutions inside `${...}`
            case "file_redirect":
                self._redirect(node, alone := _Redirections())
                self._run([":"], alone)
            case _:
                self._compound(children, outer)

    def _parse(self, source: str) -> Node:
        # Thousands of unclosed expansions would keep the parser busy for seconds.
        if len(source) > MAX_CHARACTERS or source.count("${") + source.count("$(") > MAX_COMMANDS:
            raise _TooComplexError
        # The grammar takes a line that starts with a backslash, such as `\rm`, for more of the line before.
        source = re.sub(r"(?<!\\)\n\\(?=\w)", "\n \\\\", source)
        root = Parser(_bash()).parse(_as_ascii(source)).root_node
        if root.has_error or "\0" in source:
            self.script.understood = False
        return root

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps > 20 * MAX_COMMANDS or len(self.script.commands) > MAX_COMMANDS or self._depth > MAX_DEPTH:
            raise _TooComplexError

    def _compound(self, children: list[Node], outer: _Redirections | None) -> None:
        stdin = self._stdin
        if outer:
            self._run([":"], outer)
            self._stdin = outer.stdin or stdin
        for child in children:
            self.visit(child)
        self._stdin = stdin

    def _pipeline(self, node: Node, stages: list[Node], outer: _Redirections | None) -> None:
        stdin = self._stdin
        # After a here-document's start, the grammar's pipeline begins with the bar.
        piped = not node.children[0].is_named
        for stage in stages:
            if piped:
                self._stdin = self.script.commands[-1].output if self.script.commands else UNKNOWN
            self.visit(stage, outer if stage == stages[-1] else None)
            piped = True
        self._stdin = stdin

    def _loop(self, node: Node) -> None:
        name, body = _text(node.child_by_field_name("variable")), node.child_by_field_name("body")
        for value in self._words(node.children_by_field_name("value")) or [UNKNOWN]:
            self._variables[name] = value
            if body:
                self.visit(body)

    def _assign(self, node: Node) -> str:
        name, given = _text(node.child_by_field_name("name")), node.child_by_field_name("value")
        value = self._value(given).replace(_WORD_BREAK, " ") if given else ""
        earlier = self._variables.get(name, value)
        # Which of two assignments ran is not known, so the variable holds both, and cannot name a program.
        self._variables[name] = value if earlier == value else f"{UNKNOWN} {earlier} {value}"
        return f"{name}={value}"

    def _redirected(self, node: Node, redirections: _Redirections) -> None:
        body = node.child_by_field_name("body")
        rest = [
            later for child in node.named_children if child != body for later in self._redirect(child, redirections)
        ]
        if body:
            self.visit(body, redirections)
        else:
            self._run(self._words(redirections.arguments) or [":"], redirections)
        for statement in rest:
            self.visit(statement)

    def _redirect(self, node: Node, into: _Redirections) -> list[Node]:
        """Note a redirection. Returns the statements that follow a here-document's start on its line."""
        rest = []
        if node.type == "herestring_redirect":
            into.stdin = " ".join(self._words(node.named_children))
        elif node.type == "file_redirect" and (targets := node.children_by_field_name("destination")):
            operator = next(child.type for child in node.children if not child.is_named)
            (into.writes if ">" in operator else into.reads).extend(self._words(targets[:1]))
            into.arguments += targets[1:]
            if operator == "<" and targets[0].type == "process_substitution":
                into.stdin = UNKNOWN
        elif node.type == "heredoc_redirect":
            quoted, arguments = False, node.children_by_field_name("argument")
            into.arguments += arguments
            for child in node.named_children:
                if child.type == "heredoc_start":
                    quoted = bool(re.search(r"""["'\\]""", _text(child)))
                elif child.type == "heredoc_body":
                    into.stdin = _text(child) if quoted else self._expand(_text(child))
                elif child.type.endswith("_redirect"):
                    rest += self._redirect(child, into)
                elif child not in arguments:
                    rest.append(child)
        return rest

    def _simple_command(self, node: Node, redirections: _Redirections) -> None:
        parts, assignments = [], []
        for child in node.children:
            if child.type == "variable_assignment":
                assignments.append(self._assign(child))
            elif child.type.endswith("_redirect"):
                self._redirect(child, redirections)
            else:
                parts.append(child)
        self._run(self._words([*parts, *redirections.arguments]) or [":"], redirections, assignments)

    def _run(
        self, words: list[str], redirections: _Redirections, assignments: list[str] | None = None, guessed: bool = False
    ) -> None:
        self._count_step()
        assignments = list(assignments or [])
        while words[1:] and _ASSIGNMENT.match(words[0]):
            assignments.append(words[0])
            words = words[1:]
        stdin = self._stdin if redirections.stdin is None else redirections.stdin
        command = ShellCommand(
            words, assignments, stdin, redirections.reads, redirections.writes, self._folder, guessed=guessed
        )
        self.script.commands.append(command)
        if not (command.is_named or guessed):
            self.script.understood = False
        self._follow_state(command)
        self._depth += 1
        if words[0] in self.functions and not guessed:
            self.called.add(words[0])
            command.wraps = True
            self._call(self.functions[words[0]], words)
        for inner in run_by(command):
            if isinstance(inner, InnerCommand):
                command.wraps |= not inner.guessed
                self._run(inner.words, _Redirections(stdin), guessed=guessed or inner.guessed)
            else:
                command.wraps = True
                self._call(inner, inner.arguments)
        self._depth -= 1

    def _follow_state(self, command: ShellCommand) -> None:
        if command.program in {"cd", "pushd"} and command.operands:
            self._folder = in_folder(command.operands[0], self._folder)
        elif command.program in {"read", "readarray", "mapfile", "unset", "printf"}:
            self._variables |= dict.fromkeys(self._variables.keys() & command.operands, UNKNOWN)

    def _call(self, body: Node | InnerScript, arguments: list[str]) -> None:
        """Read a function or a nested script, with `$0`, `$1` and so on set to the arguments."""
        given = dict(zip("0123456789", [*arguments, *[UNKNOWN] * 10], strict=False))
        given |= dict.fromkeys("@*", _WORD_BREAK.join(arguments[1:]) or UNKNOWN)
        outer = {name: self._variables.get(name, UNKNOWN) for name in given}
        self._variables |= given
        if isinstance(body, InnerScript):
            self.read(body.source)
        else:
            self.visit(body)
        self._variables |= outer

    def _words(self, nodes: list[Node]) -> list[str]:
        """The arguments that these nodes become once they are unquoted, expanded and split."""
        values: list[str] = []
        for before, node in zip([None, *nodes], nodes, strict=False):
            value = self._value(node)
            # The grammar splits `$"text"`, and a word that goes on in the next line.
            if before and node.parent and before.parent == node.parent and _are_joined(before, node, node.parent):
                value = values.pop() + value
            values.append(value)
        return [word for value in values for word in value.split(_WORD_BREAK) if word or not value]

    def _value(self, node: Node, *, quoted: bool = False) -> str:
        self._count_step()
        text = _text(node)
        match node.type:
            case "command_name" | "translated_string":
                return "".join(map(self._value, node.named_children))
            case "concatenation":
                value = "".join(map(self._value, node.children))
                if (braces := _BRACES.search(value)) and "{" in map(_text, node.children):
                    choices = braces[1].split(",")[:100]
                    return _WORD_BREAK.join(value[: braces.start()] + it + value[braces.end() :] for it in choices)
                return value
            case "array":
                return " ".join(self._words(node.named_children))
            case "raw_string":
                return text[1:-1]
            case "ansi_c_string":
                return text[2:-1].encode("latin-1", "backslashreplace").decode("unicode_escape", "replace")
            case "string":
                return self._double_quoted(node)
            case "simple_expansion" | "expansion":
                self.visit(node)
                found = _VARIABLE.fullmatch(text.strip())
                value = self._variables.get(found[1], f"{UNKNOWN} {found[2] or ''}".strip()) if found else UNKNOWN
                self._expanded_characters += len(value)
                if self._expanded_characters > MAX_CHARACTERS:
                    raise _TooComplexError
                return value if quoted and "[@]" not in text else _WORD_BREAK.join(value.split())
            case "$":
                return ""
            case _ if node.named_children:
                self.visit(node)
                return UNKNOWN
        return re.sub(r"\\(.)", r"\1", text.replace("\\\n", ""))

    def _double_quoted(self, node: Node) -> str:
        source, value, position = node.text or b"", "", 1
        for child in node.named_children:
            if child.type != "string_content":
                # The grammar counts the spaces before an expansion as part of it.
                start = child.end_byte - len((child.text or b"").lstrip()) - node.start_byte
                value += _unescaped(source[position:start]) + self._value(child, quoted=True)
                position = child.end_byte - node.start_byte
        return value + _unescaped(source[position:-1])

    def _expand(self, text: str) -> str:
        """Text in which only `$` and backquotes are special, as in a here-document."""
        if not re.search(r"[$`]", text):
            return text
        escaped = re.sub(r'(\\.)|"', lambda found: found[1] or '\\"', text, flags=re.DOTALL)
        root = self._parse(f'"{escaped}"')
        string = root.named_descendant_for_byte_range(0, root.end_byte)
        if not string or string.type != "string":
            self.script.understood = False
            return UNKNOWN
        return self._double_quoted(string)


def _are_joined(left: Node, right: Node, parent: Node) -> bool:
    if right.start_byte - left.end_byte == 1:
        return False
    between = (parent.text or b"")[left.end_byte - parent.start_byte : right.start_byte - parent.start_byte]
    return not between.replace(b"\\\n", b"")


def _unescaped(text: bytes) -> str:
    return re.sub(r'\\(?:\n|([$`"\\]))', r"\1", _from_ascii(text))
