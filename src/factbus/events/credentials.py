"""The patterns that find credentials in text: by their form, by the command that takes them, or by their name.

Every pattern is anchored or bounded, so hostile text costs linear time. None runs unless its clue is in the text.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from factbus.events.patterns import lazy_pattern
from factbus.events.secret_names import NAME_CLUES, is_placeholder, is_secret_value

_LOOK_AGAIN = 256


@dataclass(frozen=True, eq=False)
class CredentialRule:
    kind: str
    clues: tuple[str, ...]  # in lower case
    pattern: re.Pattern[str]  # the secret is the group of that name, or else the whole match
    confirm: Callable[[re.Match[str]], bool]

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Where the secrets are."""
        position = 0
        while found := self.pattern.search(text, position):
            start, end = found.span("secret" if self.pattern.groups else 0)
            if self.confirm(found):
                yield start, end
                position = end
            else:
                # What is no secret may hold one, as `token=login(password=…)` does. Rereading all would be quadratic.
                position = max(start, end - _LOOK_AGAIN)


def _rule(kind: str, clues: str, pattern: str, confirm: Callable[[re.Match[str]], bool] = bool) -> CredentialRule:
    return CredentialRule(kind, tuple(clues.split()), lazy_pattern(pattern, re.ASCII), confirm)


def _word(start: str) -> str:
    """A word that starts so, counting `%20` and a written-out `\\n` as gaps. The literal leads, for a fast search."""
    return rf"{start}(?:(?<![A-Za-z0-9]{start})|(?<=%[0-9A-Fa-f]{{2}}{start})|(?<=\\[nrt]{start}))"


def _prefixed(kind: str, prefix: str, rest: str) -> CredentialRule:
    return _rule(kind, prefix.lower(), _word(re.escape(prefix)) + rest)


def _is_literal(found: re.Match[str]) -> bool:
    return not is_placeholder(found["secret"])


def _is_named_secret(found: re.Match[str]) -> bool:
    quoted = found.string[found.start("secret") - 1] in "\"'"
    return is_secret_value(found["name"], found["sign"], found["secret"], quoted=quoted)


def _value(ends: str) -> str:
    """A value in quotes, or one that runs up to a space or one of `ends`."""
    quoted = r"""(?<=")(?:[^"\\\n]|\\[^"\n])++|(?<=')[^'\n]++"""
    return rf"""(?:\\?["'])?+(?P<secret>{quoted}|[^\s"'\\{ends}]++)"""


# Between two arguments: on a command line, in a JSON array, or one to a line.
_GAP = r"""(?:\\?["'], ?(?=\\?["'])|(?:[ \t\n]|\\\n){1,16}+)"""
# A word and what ends it, unless that also ends the command.
_OTHER_WORD = r"""[^\s"']*+(?:["']++ ?|(?<![|;&])(?:[ \t]++|(?<=\\)\n|\n(?=\S{1,80}+(?:\n|\Z))))"""
_ARGUMENT = "(?!-)" + _value(";&|")
_BARE_ARGUMENT = r"""(?P<secret>(?:\$\(|[^\s"'\\;|])++)"""
_SKIPPED = r"[^\s|;&]{1,128}+ "


def _command(clues: str, command: str, before: str, secret: str = _ARGUMENT) -> CredentialRule:
    """A password that follows `before` among a command's arguments. To other commands, `-p` is a port or a path."""
    pattern = rf"""\b(?:{command})(?:\.exe)?(?=[\s"'\\])(?:{_OTHER_WORD}){{1,48}}?(?:{before}){secret}"""
    return _rule("password", clues, pattern, _is_literal)


def _after(kind: str, clues: str, pattern: str) -> CredentialRule:
    return _rule(kind, clues, pattern, _is_literal)


def _named(pattern: str) -> CredentialRule:
    return _rule("credential", NAME_CLUES, pattern, _is_named_secret)


# Without its last line a key ends where its base64 does, so that a first line alone cannot hide what follows it.
_PEM_BREAK = r"(?:\s|\\{1,2}[nr])"
_PEM = (
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
    rf"""(?:(?:{_PEM_BREAK}|["',+>#*|]){{0,40}}+"""
    rf"""(?:[A-Za-z0-9+/=]{{16,}}+|(?:Proc-Type|DEK-Info|Version|Comment): [\w ,.-]{{1,80}}+))*+"""
    rf"(?:(?:{_PEM_BREAK}|[A-Za-z0-9+/=\"',]){{0,60}}+-----END [A-Z ]{{0,50}}-----)?"
)

# Too long to be guessed. One that is glued to the word before it must be of full length: `task_live_…` is no key.
BY_FORM = (
    _rule("private_key", "-----begin", _PEM),
    _rule("anthropic_key", "sk-ant-", rf"(?:sk-ant-[a-z]{{2,6}}\d\d-|{_word('sk-ant-')})[\w-]{{8,}}"),
    _rule("openai_key", "sk-", rf"(?:{_word('sk-')}(?:proj|svcacct|admin)-[\w-]{{16}}|sk-proj-[\w-]{{40}})[\w-]*"),
    _prefixed("api_key", "sk-", r"(?:[a-z0-9]{1,10}+-){0,3}(?![a-z]{16,23}+\b)[A-Za-z0-9]{16}[\w-]*"),
    _rule("aws_key", "akia asia", rf"AKIA(?<![A-Z]AKIA)[A-Z0-9]{{16}}|{_word('ASIA')}[A-Z0-9]{{16}}(?![A-Z0-9])"),
    _rule("google_key", "aiza ya29. gocspx-", r"AIza[\w-]{30,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}"),
    _rule("github_token", "gh", rf"(?:{_word('gh[pousr]_')}|gh[pousr]_[A-Za-z0-9]{{16}})[A-Za-z0-9]{{20,}}"),
    _rule("github_token", "github_pat_", r"github_pat_\w{20,}"),
    _rule("gitlab_token", "glpat-", r"glpat-[\w-]{20,}"),
    _rule("slack_token", "xox xapp-", r"(?:xox[abeprs]|xapp-\d)-[A-Za-z0-9-]{10,}"),
    _rule("slack_webhook", "hooks", r"hooks\.slack\.com/services/(?P<secret>[\w/]{20,})"),
    _rule("discord_webhook", "hooks", r"discord(?:app)?\.com/api/webhooks/\d{1,24}/(?P<secret>[\w-]{20,})"),
    _rule("stripe_key", "k_", rf"(?:{_word('[sr]k_')}|[sr]k_(?=\w{{29}}))(?:live|test)_[A-Za-z0-9]{{16,}}"),
    _prefixed("api_key", "gsk_", r"[A-Za-z0-9]{30,}"),
    _prefixed("api_key", "hf_", r"[A-Za-z0-9]{30,}"),
    _prefixed("api_key", "npm_", r"[A-Za-z0-9]{30,}"),
    _prefixed("api_key", "xai-", r"[A-Za-z0-9]{30,}"),
    _prefixed("api_key", "pplx-", r"[A-Za-z0-9]{30,}"),
    _prefixed("api_key", "pypi-AgE", r"[\w-]{30,}"),
    _prefixed("api_key", "SG.", r"[\w-]{22}\.[\w-]{43,}"),
    _prefixed("vault_token", "hvs.", r"[\w-]{24,}"),
    _prefixed("factbus_token", "fb_", r"(?=[a-z0-9_-]{0,42}+[A-Z])[\w-]{43}(?![\w-])"),
    _rule("webhook_secret", "whsec_", r"whsec_[A-Za-z0-9+/]{16,}=*"),
    _rule("jwt", "eyj", r"eyJ(?:(?<![\w-]eyJ)|(?<=%20eyJ)|(?<=\\[nrt]eyJ))[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*"),
)

_REGISTRY_LOGIN = r"(?:docker|podman|buildah|skopeo|nerdctl|oras|registry|auth|az|acr|oc|cf)\W{1,4}login"
_USER = r"""["']?[^\s:"']{0,64}+"""
BY_COMMAND = (
    _command(
        "mysql mariadb 7z rar", r"mysql[a-z]{0,8}|mariadb(?:-[a-z]{1,8})?|7z[az]?|(?:un)?rar", r"-p(?!\d{2,5}:\d)"
    ),
    _command("mysqladmin", "mysqladmin", "password "),
    _command(
        "login mongo cqlsh",
        rf"{_REGISTRY_LOGIN}|mongo[a-z]{{0,8}}(?= -|\W{{1,4}}-| \S{{1,200}}://)|cqlsh",
        rf"-p(?:{_GAP}|=)?+(?![\d:]{{2,11}}\s)",
    ),
    _command("-cli", "(?:redis|valkey|keydb)-cli", rf"(?:-a|AUTH){_GAP}"),
    _command("sqlcmd bcp ipmitool mosquitto zip", "sqlcmd|bcp|ipmitool|mosquitto_[ps]ub|(?:un)?zip", rf"-P{_GAP}?+"),
    _command("ldap", "ldap[a-z]{3,7}", rf"-w{_GAP}"),
    _command("keygen", "ssh-keygen", rf"-[NP]{_GAP}(?!\\?[\"']{{2}})"),
    _command("openssl", "openssl", rf"pass:|-k{_GAP}"),
    _command(
        "htpasswd",
        "htpasswd",
        rf"-(?=[a-zA-Z]{{0,4}}b)(?:[a-zA-Z]{{0,4}}n[a-zA-Z]{{0,4}} |[a-zA-Z]{{1,5}} {_SKIPPED}){_SKIPPED}",
    ),
    _command("rabbitmqctl", "rabbitmqctl", rf"(?:add_user|change_password) {_SKIPPED}"),
    _command("secret", "gh secret set", "(?:-b|--body)[ =]"),
    _command("securestring", "ConvertTo-SecureString", r"(?=[\"'])"),
    _command(
        "curl", "curl", rf"(?:-[a-zA-Z]{{0,4}}?[uU]{_GAP}?+|--(?:proxy-)?user(?:=|{_GAP})){_USER}:", _value(";&|")
    ),
    _command(
        "--auth creds -a",
        "https?|xh|skopeo|podman|buildah",
        rf"(?:-a|--auth|--(?:src-|dest-)?creds)[ =]{_USER}:",
        _BARE_ARGUMENT,
    ),
    _command(
        "smbclient rpcclient lftp",
        "smbclient|rpcclient|lftp",
        r"""(?:-[uU] ?|--user[ =])[^\s%,]{1,64}+[%,]""",
        _BARE_ARGUMENT,
    ),
    _command("sqlplus expdp impdp", "sqlplus|expdp|impdp", r"\w{1,64}+/", _value("@;")),
    _after("password", "sshpass", rf"""\bsshpass{_GAP}(?:-v )?(?:\\?["'])?-p{_GAP}?+{_ARGUMENT}"""),
    _after(
        "password", "chpasswd", r"""\becho ["']?\w{1,64}+:(?P<secret>[^\s"']{1,128}+)["']? ?\| ?(?:sudo )?chpasswd"""
    ),
    _after(
        "password",
        "sudo stdin with-token",
        r"""\b(?:echo(?: -n)?|printf(?: ["']?%s["']?)?) ["']?(?P<secret>[^\n"'|]{1,256}?)["']? ?\| ?"""
        r"(?:sudo -k?S|[^\n|;&]{0,200}?--(?:password-stdin|stdin|with-token))",
    ),
)

_NO_WORD = r"(?=[^\s\d]{0,64}\d|[a-z]{24})"  # it has a digit, or more letters than a word does
_NAME = rf"(?<![\w.-])(?=[\w.-]*?(?i:{'|'.join(NAME_CLUES.split())}))(?P<name>[\w.-]++)"
_TYPE = r"(?:: ?(?:str|string|String|&str))?"
BY_CONTEXT = (
    # A port with a query after it, or an image's tag and digest, is no password.
    _after("password", "://", r"://[^\s/:@]{0,128}+:(?!\d{1,5}\?)(?P<secret>[^\s/]{1,256})(?=@(?!sha256:))"),
    _after("password", "@tcp(", r"(?<=\w)(?<!\[redacted):(?P<secret>[^\s:@]{1,128}+)@tcp\("),
    _after("credential", "://", r"https?://(?P<secret>[\w-]{32,256}+)(?=@)"),
    _after("credential", "bearer", rf"(?i)\bbearer(?: {{1,3}}|%20){_NO_WORD}(?P<secret>[\w.~+/=-]{{12,}})"),
    _after(
        "credential", "authoriz", r"""(?i)authorization["':= ]{1,6}(?:basic|bearer|token) (?P<secret>[\w.~+/=-]{8,})"""
    ),
    _after("credential", "basic", r"(?m)^Basic (?=.[a-z]{0,64}+[A-Z0-9])(?P<secret>[A-Za-z0-9+/]{12,}+=*+)$"),
    _after(
        "credential",
        "cookie",
        r"""(?i)cookie: ?(?P<secret>[\w.-]{1,64}+=[^\s;"']*+(?:; ?[\w.-]{1,64}+=[^\s;"']*+)*+)""",
    ),
    _after(
        "credential",
        "sig= signature key=",
        rf"(?i)(?:[?&](?:sig|key)|signature)={_NO_WORD}(?P<secret>[\w%+/=-]{{20,}})",
    ),
    _after(
        "password",
        "pass identified",
        r"(?i)(?:(?-i:PASSWORD)|(?:with|login|encrypted) password|identified (?:with \w{1,40} )?by)"
        r" '(?P<secret>[^'\n]+)",
    ),
    _after(
        "password",
        "login",
        rf"\bmachine\s{_SKIPPED[:-1]}\s{{1,8}}login\s{_SKIPPED[:-1]}\s{{1,8}}password\s(?P<secret>\S++)",
    ),
    # A bare colon is left alone after most names: `secret:prod/db` and `token:ci` are how such things are named.
    _named(
        rf"""{_NAME}(?:\\?["']\]?)?{_TYPE}(?P<sign> {{0,8}}+(?::=|=>|=(?!=)|:(?=[ "'\\])) {{0,8}}+"""
        rf"|(?i:(?<=password)|(?<=x-api-key)):){_value('&,;')}"
    ),
    _named(rf"""(?<![\w-])(?P<name>--?[a-zA-Z][\w-]{{1,40}}+)(?P<sign>{_GAP})(?<!-stdin )(?!-){_value("&;|")}"""),
    _named(rf"\b(?:ENV|setx?|setenv|set -g?x) (?P<name>[\w./:-]{{1,128}}+)(?P<sign> ){_ARGUMENT}"),
    _named(r"<(?P<name>[\w.-]{1,64}+)(?P<sign>>)(?P<secret>[^<\s]++)(?=</)"),
    _named(rf"""name"?: ?"?(?P<name>\w{{1,64}}+)"?,?\s{{0,40}}+"?value"?(?P<sign>: ?){_value(",")}"""),
)
