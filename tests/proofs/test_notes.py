import json
import random
from base64 import b64decode

import pytest
import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from factbus.errors import InvalidError
from factbus.proofs.checkpoint import Checkpoint, lineage, sign_handover
from factbus.proofs.notes import BadNoteError, BadSignatureError, Note, Signer, UnknownKeyError, VerifierKey
from factbus.proofs.statement import sign_statement, verify_statement
from tests.proofs.sample_log import ORIGIN, SampleLog

OLD, NEW, STRANGER = (Signer(ORIGIN, bytes([n]) * 32) for n in range(3))


def test_the_published_note_verifies_and_is_written_back_unchanged(shared):
    text = (shared / "vectors/signed-note/example.note").read_text("utf-8")
    key = VerifierKey.parse((shared / "vectors/signed-note/example.vkey").read_text().strip())
    Note.parse(text).verify([key])
    assert (key.id.hex(), str(Note.parse(text))) == ("530d903a", text)


def test_signatures_of_unknown_keys_are_ignored_but_are_not_enough():
    witnesses = [Signer(f"witness{n}", bytes(32)) for n in range(20)]
    note = Note.parse(str(Note.sign("one\n\ntwo\n", *witnesses, OLD)))
    note.verify([OLD.key])
    with pytest.raises(UnknownKeyError):
        note.verify([NEW.key])


def test_a_known_key_with_a_bad_signature_spoils_the_note():
    good, other = Note.sign("yes\n", OLD), Note.sign("no\n", NEW)
    with pytest.raises(BadSignatureError):
        Note(good.text, good.signatures + other.signatures).verify([OLD.key, NEW.key])


@pytest.mark.parametrize("size", ["01", "-1", "+1", " 1", "1_0", "١", "9" * 19, ""])  # noqa: RUF001
def test_a_size_has_one_spelling(size):
    with pytest.raises(BadNoteError):
        Checkpoint.parse(str(Note.sign(f"{ORIGIN}\n{size}\n{'A' * 43}=\n", OLD)))


def test_no_damage_to_a_checkpoint_or_key_verifies_or_crashes():
    rng = random.Random(2)
    genuine = [str(Checkpoint.sign(5, bytes(32), OLD)), str(OLD.key)]
    for _ in range(3000):
        texts, which = list(genuine), rng.randrange(2)
        at = rng.randrange(len(texts[which]))
        texts[which] = (
            texts[which][:at] + rng.choice(["", *"\n\r\0 +=—A0/\ud800\u2028é"]) + texts[which][at + rng.randrange(3) :]
        )
        if texts != genuine:
            with pytest.raises(InvalidError):
                Checkpoint.parse(texts[0]).note.verify([VerifierKey.parse(texts[1])])


def test_a_handover_needs_both_keys_and_stays_within_one_log():
    handover = sign_handover(OLD, NEW)
    assert lineage(NEW.key, [handover]) == [OLD.key, NEW.key]
    text = Note.parse(handover).text
    elsewhere = Signer("factbus/test/other/1", bytes(32))
    for key, forged in [
        (NEW.key, Note.sign(text, NEW)),
        (NEW.key, Note.sign(text, OLD)),
        (STRANGER.key, handover),
        (elsewhere.key, sign_handover(OLD, elsewhere)),
    ]:
        with pytest.raises(InvalidError):
            lineage(key, [str(forged)])


def test_a_statement_can_be_checked_with_nothing_of_ours():
    record = SampleLog(1).records[0]
    statement = sign_statement(record.header_bytes, OLD)
    parsed = json.loads(statement)
    assert rfc8785.dumps(parsed) == statement
    assert rfc8785.dumps(parsed["record"]) == record.header_bytes
    assert (parsed["hash"], parsed["key_id"]) == ("sha256:" + record.hash.hex(), str(OLD.key).split("+")[1])
    public_key = Ed25519PublicKey.from_public_bytes(OLD.key.public_key)
    public_key.verify(b64decode(parsed["signature"]), b"factbus.record.v1\n" + record.hash)


def test_a_statement_tells_an_unknown_key_from_a_changed_record():
    statement = sign_statement(SampleLog(1).records[0].header_bytes, OLD)
    assert verify_statement(statement, [NEW.key, OLD.key]).event_id == "event-1"
    with pytest.raises(UnknownKeyError):
        verify_statement(statement, [NEW.key])
    with pytest.raises(BadSignatureError):
        verify_statement(statement.replace(b"event-1", b"event-2"), [OLD.key])
