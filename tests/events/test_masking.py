"""Credentials are recognised wherever they stand, and ordinary text is left alone."""

import pytest

from benchmarks.masking import texts_of
from factbus.events.masking import excerpt, is_clean, scrub, scrub_for_approver, scrub_id
from factbus.events.secret_names import is_secret_field

# Put together here, so that no scanner takes this file for a leak.
BODY = "Zq7" * 14
SECRETS = [
    f"sk-ant-api03-{BODY}",
    f"sk-proj-ab-{BODY}",
    f"sk-{BODY}",
    f"sk-or-v1-{BODY}",
    "AKIA" + "Q7" * 8,
    f"AIza{BODY}",
    f"ghp_{BODY}",
    f"github_pat_{BODY}",
    f"glpat-{BODY}",
    f"xoxb-123-{BODY}",
    f"sk_live_{BODY}",
    f"hf_{BODY}",
    f"xapp-1-{BODY}",
    f"GOCSPX-{BODY}",
    f"pplx-{BODY}",
    f"pypi-AgE{BODY}",
    f"hvs.{BODY}",
    f"SG.{BODY[:22]}.{BODY}x",
    f"fb_{BODY}x",
    f"whsec_{BODY}==",
    f"eyJ{BODY}.eyJ{BODY}.{BODY}",
    f"-----BEGIN RSA PRIVATE KEY-----\n{BODY}\n-----END RSA PRIVATE KEY-----",
]
SURROUNDINGS = ["{}", "failed with {} again", "https://x.test/?q={}&a=1", '{{"k":"{}"}}', "line\\n{}", "a%20{}"]


@pytest.mark.parametrize("secret", SECRETS, ids=lambda secret: secret[:10])
def test_a_known_kind_of_key_is_masked_wherever_it_stands(secret):
    marker = scrub(secret)
    assert marker.startswith("[redacted:")
    for text in SURROUNDINGS:
        assert scrub(text.format(secret)) == text.format(marker)


@pytest.mark.parametrize(
    "text",
    [
        "postgres://app:{}@db.test/orders",
        "Authorization: Bearer {}",
        "authorization: Basic {}",
        "Basic {}",
        "export AWS_SECRET_ACCESS_KEY={}",
        "https://x.test/v1?api_key={}&page=2",
        '{{"password": "{}"}}',
        "password: {}",
        "password:{}",
        "X-Api-Key:{}",
        "Server=db;Pwd={};",
        "aws_secret_access_key  =  {}",
        "deploy --api-key {} --verbose",
        "curl -s -u admin:{} https://x.test",
        "ALTER ROLE app PASSWORD '{}'",
    ],
)
def test_any_value_is_masked_where_only_a_credential_would_stand(text):
    masked = scrub(text.format("hunter2hunter2"))
    assert masked in (text.format("[redacted:credential]"), text.format("[redacted:password]"))
    assert scrub(masked) == masked


@pytest.mark.parametrize("text", ['{{"password":  "{}"}}', "secret='{}' x", '{{\\"token\\":\\"{}\\"}}'])
def test_a_quoted_secret_is_masked_whole(text):
    assert scrub(text.format("a=b; horse & battery")) == text.format("[redacted:credential]")


@pytest.mark.parametrize("url", ["https://{}@git.test/x", "https://x.test/c?sv=1&sig={}", "https://x.test/?key={}&q=1"])
def test_a_long_key_in_a_url_is_masked(url):
    assert scrub(url.format(BODY)) == url.format("[redacted:credential]")


def test_the_corpus_that_the_rules_were_tuned_on_is_masked_as_it_is_labelled():
    texts = list(texts_of("tuning"))
    assert {each.line for each in texts if each.is_masked_wrongly()} == set()
    for each in texts[::7]:
        masked, tagged = excerpt(each.text), scrub_id(each.text, b"key")
        assert (excerpt(masked), scrub_id(tagged, b"key")) == (masked, tagged)
        assert scrub(each.text) == each.text or not is_clean(["before", each.text, "after"])


@pytest.mark.parametrize(
    "command",
    [
        'PASSWORD="a$(rm -r data)" make',
        """echo 'password="' ; rm -r data ; echo '"'""",
        "curl -H Cookie:a=b; rm -r data",
        "echo -----BEGIN " + "PRIVATE KEY-----\nrm -r data",
    ],
)
def test_masking_hides_no_command_from_an_approver(command):
    assert "rm -r data" in scrub_for_approver(command)
    assert "hunter22" not in scrub_for_approver(f"DB_PASS=hunter22 {command}")


def test_a_field_called_token_is_a_secret_only_if_its_value_looks_like_one():
    assert [is_secret_field("token", value) for value in (BODY, "USDC", "input")] == [True, False, False]
    assert not any(map(is_clean, [{"token": BODY}, {"a": [{"db_password": "x"}]}, {SECRETS[0]: 1}, [[SECRETS[0]]]]))
    assert is_clean({"authorization": {"decision": "allow"}, "idempotency_key": "note:7", "input_tokens": 5})


@pytest.mark.parametrize(
    "text",
    [
        "task-ant-colony-simulation-for-the-risk-assessment-team",
        "arn:aws:secretsmanager:us-east-1:123456789012:secret:prod/db-AbC123",
        "claude_code.token.usage",
        "Basic Authentication",
        "max_tokens=1000000",
        "token:0198f2f2-7a3b-7d64-8e21-b7c9386c1801",
        "Leaked secret: rotated afterwards",
        "the bearer responsibilities of ASIAPACIFICREGIONALOFFICES",
        "https://example.test:8443/a@b",
        "sha256:" + "ab12" * 16,
        "sk-prod-recommendationservice-7d9f",
        "SLOVAKIAREGIONALOFFICE01",
        "network_test_20260101120000001",
        "highs_20260101000000000000001",
        "fb_campaign_2026_q3_retargeting_lookalike_audi",
        "oci://nginx:1.25@sha256:" + "ab12" * 16,
        "http://host:80?to=ana@x.test",
        "/v1/items?page_token=CAESBk9&key=reports",
        "signature=void(int)",
        "PWD=/home/app/project token=${GITHUB_TOKEN}",
        "run --max-token 100 --password-file /etc/pass1",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert scrub(text) == text


def test_an_excerpt_is_masked_before_it_is_cut_so_that_half_a_key_is_not_left():
    text = excerpt("x" * 8175 + " " + SECRETS[0])
    assert text == "x" * 8175 + " [redacted:anthro"


def test_an_excerpt_holds_no_address_and_ends_on_a_whole_character():
    text = excerpt("ask ana.lopez+ai@example.test! " + "é" * 9000)
    assert text.startswith("ask [redacted:email]! é")
    assert (text[-1], len(text.encode())) == ("é", 8192)


def test_an_excerpt_holds_no_card_number_but_keeps_a_number_that_only_looks_like_one():
    assert excerpt("4111 1111 1111 1111 or 4111111111111112") == "[redacted:card] or 4111111111111112"


@pytest.mark.parametrize(
    "unit",
    [
        "eyJ",
        "sk-",
        "a.",
        "://a:",
        "token=",
        "bearer ",
        "-----BEGIN ",
        "password: ",
        "a@",
        "curl ",
        "token=a(",
        "-",
        "cookie:",
    ],
)
def test_long_text_made_to_make_patterns_backtrack_is_got_through(unit):
    assert excerpt(unit * (300_000 // len(unit)))
