"""pgAudit logs as real sites write them, and as a hostile client would like them to be read."""

import csv
import io
import json
import random
from collections import Counter

import pytest

from factbus.connectors.importers.postgres_log import Entries
from factbus.errors import InvalidError
from tests.support.importing import Destination, audit_line

TIME = "2026-03-02 09:00:00.120 UTC"
READ_ORDERS = ("clerk", "public.orders", "read")


def csv_row(*fields):
    out = io.StringIO()
    csv.writer(out, lineterminator="\r\n").writerow(fields)
    return out.getvalue().removesuffix("\r\n")


def in_format(format, message, line=1, context=""):
    if format == "stderr":
        return f"{TIME} [7] clerk@erp LOG:  " + message.replace("\n", "\n\t") + "\n"
    if format == "jsonlog":
        entry = {"timestamp": TIME, "user": "clerk", "dbname": "erp", "pid": 7, "session_id": "6b.7", "line_num": line}
        return json.dumps(entry | {"error_severity": "LOG", "message": message, "context": context}) + "\n"
    quoted = message.replace('"', '""')
    head = f'{TIME},"clerk","erp",7,"[local]",6b.7,{line},"SELECT",2026-03-02 08:00:00 UTC,3/1,0,LOG,00000'
    return f'{head},"{quoted}",,,,,{context},,,,"","client backend",,0\n'


@pytest.fixture
def log(tmp_path):
    def write(*lines):
        (tmp_path / "postgresql.log").write_text("".join(lines))
        return tmp_path / "postgresql.log"

    return write


@pytest.mark.parametrize("format", ["stderr", "csvlog", "jsonlog"])
def test_no_statement_can_hide_an_access_forge_one_or_leak(format, log):
    random_ = random.Random(format)
    forged = [in_format(each, "AUDIT: SESSION,1,1,READ,SELECT,TABLE,forged,x,y") for each in ("stderr", "csvlog")]
    pieces = [
        '"',
        '""',
        ",",
        "\n",
        "\t",
        "\\",
        "AUDIT: ",
        " LOG:  ",
        "é",
        "{",
        " app=",
        "@",
        "canary",
        f"\n{TIME},",
        *forged,
    ]
    names = ["public.orders", 'public."a, ""b"""', 'public."two\nlines"', 'public."é"']
    tables = random_.choices(names, k=400)
    sql = ("".join(random_.choices(pieces, k=random_.randrange(12))) for _ in tables)
    lines = [
        in_format(format, "AUDIT: " + csv_row("SESSION", n, 1, "READ", "SELECT", "TABLE", table, next(sql), ""), n)
        for n, table in enumerate(tables, 1)
    ]
    tally = (destination := Destination()).take("pgaudit", log(*lines))

    assert tally.problems == []
    assert destination.edges == Counter(("clerk", table, "read") for table in tables)
    assert b"canary" not in destination.received


@pytest.mark.parametrize("format", ["stderr", "csvlog", "jsonlog"])
def test_damage_to_one_record_costs_only_that_record(format, log):
    random_ = random.Random(format)
    lines = []
    for n in range(1, 600):
        line = in_format(format, f'AUDIT: SESSION,{n},1,READ,SELECT,TABLE,t{n},"SELECT canary, 2",<none>', n)
        at = random_.randrange(len(line) - 1)
        damage = random_.choice([line[:at] + "\n", line[:at] + random_.choice('",\x00%9{') + line[at + 1 :]])
        lines.append(line if n % 2 else damage)
    tally = (destination := Destination()).take("pgaudit", log(*lines))

    assert all(destination.edges["clerk", f"t{n}", "read"] for n in range(1, 600, 2))
    assert tally.malformed > 50
    assert all(problem.line % 2 == 0 and "importer failed" not in problem.message for problem in tally.problems)
    assert "canary" not in repr(tally)


def test_entries_are_the_same_wherever_the_text_is_cut():
    message = 'AUDIT: SESSION,1,1,READ,SELECT,TABLE,t,"SELECT\n""a""",<none>'
    text = "".join(in_format(each, message) for each in ("csvlog", "stderr", "jsonlog"))
    whole = list(Entries(None).feed(text, last=True))
    for cut in range(len(text)):
        entries = Entries(None)
        assert [*entries.feed(text[:cut], last=False), *entries.feed(text[cut:], last=True)] == whole
    assert [frame.line for frame in whole] == [1, 3, 5]


def test_a_self_join_is_two_reads_but_two_kinds_of_auditing_are_one(destination, log):
    both = audit_line(2), audit_line(2).replace("SESSION", "OBJECT")
    destination.take("pgaudit", log(audit_line(1), audit_line(1), *both))
    assert destination.edges == {READ_ORDERS: 3}


@pytest.mark.parametrize("format", ["csvlog", "jsonlog"])
def test_a_function_that_raises_an_audit_message_is_not_believed(destination, log, format):
    line = in_format(format, "AUDIT: SESSION,1,1,READ,SELECT,TABLE,t,x,y", context="PL/pgSQL function at RAISE")
    assert destination.take("pgaudit", log(line)).skipped == {"not an audit record": 1}


@pytest.mark.parametrize(
    ("prefix", "start", "origin"),
    [
        (None, "2026-03-02 09:00:00 UTC:10.0.0.5(4312):clerk@erp:[7]:", "clerk"),
        (None, f"{TIME} [7] ann@corp.example@erp ", "ann@corp.example"),
        ("%n %c %-10u|%a|%e %% ", "1772442000.120 6b2e.7 clerk     |billing bot|00000 % ", "clerk/billing bot"),
    ],
)
def test_a_sites_own_prefix_is_followed(destination, log, prefix, start, origin):
    line = f"{start}LOG:  00000: AUDIT: SESSION,1,1,READ,SELECT,TABLE,t,x,y\n"
    destination.take("pgaudit", log(line), prefix=prefix, by_application=True)
    (edge,) = destination.payloads("edge.observed")
    assert (edge["OriginRef"], edge["ObservedAt"][:19]) == (origin, "2026-03-02T09:00:00")
    assert edge["Confidence"] == ("approximate" if "/" in origin else "attributed")


def test_the_lines_that_follow_a_denial_are_not_more_denials(destination, log):
    lines = "ERROR:  42501: permission denied for table pay", "LOCATION:  aclcheck_error", "STATEMENT:  TABLE pay"
    destination.take("pgaudit", log(*(f"{TIME} clerk 42501 {line}\n" for line in lines)), prefix="%m %u %e ")
    assert destination.findings == ["PostgreSQL denied access to table pay"]


def test_a_prefix_without_the_role_is_refused():
    with pytest.raises(InvalidError, match="%u"):
        Entries("%m [%p] ")


def test_the_repeated_hour_of_autumn_is_told_apart(destination, log):
    times = "2026-10-25 02:30:00.000 CEST", "2026-10-25 02:30:00.000 CET", "2026-10-25 08:00:00.000 +0530"
    path = log(*(audit_line(n, time=time) for n, time in enumerate(times)))

    assert "--timezone" in Destination().take("pgaudit", path).problems[0].message
    destination.take("pgaudit", path, timezone="Europe/Paris")
    assert [edge["ObservedAt"][11:] for edge in destination.payloads("edge.observed")] == [
        "00:30:00Z",
        "01:30:00Z",
        "02:30:00Z",
    ]


def test_a_log_whose_lines_end_in_cr_alone_is_reported_and_not_silently_skipped(log):
    destination = Destination()
    [problem] = destination.take("pgaudit", log((audit_line(1) + audit_line(2)).replace("\n", "\r"))).problems
    assert "end in CR alone" in problem.message
    assert destination.take("pgaudit", log(audit_line(sql="SELECT\r1"))).imported == 1
