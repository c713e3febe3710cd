"""`factbus witness`, as a log sees it."""

import json
import shutil
import subprocess
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from hashlib import sha256

import httpx
import pytest

from factbus.proofs.cosignatures import WitnessKey
from factbus.proofs.merkle import consistency_proof
from factbus.proofs.notes import Note
from tests.proofs.sample_log import ORIGIN, SampleLog
from tests.support.cli import run_cli

http = httpx.Client(verify=False, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))


def request(log, old):
    proof = consistency_proof(old, len(log.records), log.tree.subtree) if old <= len(log.records) else []
    return "".join([f"old {old}\n", *(f"{b64encode(each).decode()}\n" for each in proof), f"\n{log.checkpoint()}"])


def offer(url, log, old):
    return http.post(f"{url}/add-checkpoint", content=request(log, old))


@contextmanager
def witness_process(state, key):
    options = ["--state", state, "--listen", "127.0.0.1:0", "--log-key", str(key), "--json"]
    with subprocess.Popen([sys.executable, "-m", "factbus", "witness", *options], stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.kill()


def test_a_killed_witness_remembers_what_it_signed_and_refuses_a_fork_or_a_rollback(tmp_path):
    log, state = SampleLog(5), tmp_path / "state"
    with witness_process(state, log.key) as url:
        line = offer(url, log, 0).raise_for_status().text
        assert "Another factbus is using" in run_cli("witness", "--state", state, "--log-key", log.key).err
    key = WitnessKey.parse((state / "witness.vkey").read_text().strip())
    held = f"{log.checkpoint()}{line}"
    assert key.cosignature_in(Note.parse(held))

    with witness_process(state, log.key) as url:
        stale = offer(url, log, 0)
        assert (stale.status_code, stale.headers["content-type"], stale.text) == (409, "text/x.tlog.size", "5\n")
        shorter, same_size, longer = (SampleLog(size, log.signer) for size in (3, 5, 9))
        offers = [(shorter, 5), (shorter, 3), (shorter, 0), (same_size, 5), (longer, 5)]
        assert [offer(url, *each).status_code for each in offers] == [400, 409, 409, 409, 422]
        assert http.get(f"{url}/{sha256(ORIGIN.encode()).hexdigest()}/checkpoint").text == held
        assert [path.read_text() for path in state.glob("refused/*/offered")] == [str(same_size.checkpoint())]
        assert offer(url, log, 5).status_code == 200
        log.grow(7)
        assert key.cosignature_in(Note.parse(f"{log.checkpoint()}{offer(url, log, 5).text}"))


def test_requests_that_break_the_protocol_get_its_statuses(start_witness):
    log, other = SampleLog(4), SampleLog(4)
    witness, good, hash = start_witness("w", log.key), request(log, 0), b64encode(bytes(32)).decode() + "\n"
    other.rotate("factbus/test/other/1")
    for body, status in [
        (request(other, 0), 404),
        (request(SampleLog(4), 0), 403),
        (good.replace("\n4\n", "\n5\n"), 403),
        (good.replace("old 0", "old 00"), 400),
        (good.replace("\n", "\r\n"), 400),
        (good.replace("old 0\n", "old 0\n" + hash), 422),
        (good.replace("old 0\n", "old 0\n" + hash * 64), 400),
        (good.encode() + b"\xff\n", 400),
        ("", 400),
        (good + f"— someone.else {b64encode(bytes(68)).decode()}\n", 200),
    ]:
        assert http.post(f"{witness.url}/add-checkpoint", content=body).status_code == status, body
    assert witness.folder.logs[ORIGIN].checkpoint == str(log.checkpoint())


def test_of_two_histories_offered_at_once_only_one_is_cosigned(start_witness):
    first = SampleLog(3)
    witness, logs = start_witness("w", first.key), [SampleLog(size, first.signer) for size in range(3, 11)]
    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda log: offer(witness.url, log, 0).status_code, logs))
    assert sorted(statuses) == [200] + [409] * 7


def test_nothing_is_signed_that_could_not_be_stored(start_witness):
    log = SampleLog(3)
    witness = start_witness("w", log.key)
    shutil.rmtree(witness.state / "logs")
    answer = offer(witness.url, log, 0)
    assert (answer.status_code, "—" in answer.text) == (503, False)
    assert "logs is missing" in run_cli("witness", "--state", witness.state, "--log-key", log.key).err


def test_it_follows_a_handover_once_and_never_into_a_new_epoch(start_witness):
    log = SampleLog(3)
    first, thief = log.key, copy(log)
    witness, thief.handovers = start_witness("w", first), []

    def hand_over(log):
        http.post(f"{witness.url}/add-handovers", json=log.handovers).raise_for_status()

    offer(witness.url, log, 0).raise_for_status()
    log.rotate()
    log.rotate()
    assert offer(witness.url, log, 3).status_code == 403
    hand_over(log)
    witness.start(first)
    assert [offer(witness.url, each, 3).status_code for each in (log, thief)] == [200, 403]
    thief.rotate()
    hand_over(thief)
    assert offer(witness.url, thief, 3).status_code == 403

    restored = SampleLog(2, log.signer)
    restored.rotate("factbus/test/acme/2")
    hand_over(restored)
    assert offer(witness.url, restored, 0).status_code == 404
    assert "as after a restore" in witness.notices[-1].message
    witness.start(first, restored.key)
    assert [offer(witness.url, restored, 0).status_code, offer(witness.url, log, 3).status_code] == [200, 404]
    witness.start(first)
    assert offer(witness.url, log, 3).status_code == 404


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--log-key", "nonsense"], "--log-key: That is not"),
        (["--listen", "4319"], "HOST:PORT"),
        (["--name", "a b"], "space"),
    ],
)
def test_a_wrong_option_is_named_before_anything_is_made(tmp_path, options, words):
    ran = run_cli("witness", "--state", tmp_path / "state", "--log-key", SampleLog().key, *options)
    assert (ran.code, words in ran.err, (tmp_path / "state").exists()) == (2, True, False)
