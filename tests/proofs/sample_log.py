"""A log in memory that exports itself with the real writer, and the means to tamper with what it exports."""

import json
import os
from contextlib import closing
from datetime import UTC, datetime
from hashlib import sha256
from zipfile import ZipFile

import rfc8785

from factbus.events.canonical import canonical
from factbus.events.record import NO_PREVIOUS_HASH, Actor, Context, Draft, Redaction, Source, seal
from factbus.proofs.checkpoint import Checkpoint, sign_handover
from factbus.proofs.manifest import ExportSelection, manifest_note_text
from factbus.proofs.merkle import Frontier
from factbus.proofs.notes import Note, Signer
from factbus.proofs.writer import ExportWriter

NOW = datetime(2026, 8, 23, 10, 42, tzinfo=UTC)
ORIGIN = "factbus/test/acme/1"


class Tree:
    def __init__(self, leaves=()):
        self.frontier = Frontier(0, [])
        self.nodes = {}
        self.roots = [self.frontier.root()]
        for leaf in leaves:
            self.append(leaf)

    def append(self, leaf):
        self.nodes[0, self.frontier.size] = leaf
        self.nodes |= {(level, index): node for level, index, node in self.frontier.append(leaf)}
        self.roots.append(self.frontier.root())

    def subtree(self, level, index):
        return self.nodes[level, index]


class SampleLog:
    def __init__(self, size=0, signer=None):
        self.signer = signer or Signer(ORIGIN, os.urandom(32))
        self.handovers = []
        self.records = []
        self.tree = Tree()
        self.grow(size)

    @property
    def key(self):
        return self.signer.key

    def grow(self, count):
        for _ in range(count):
            self.append({"amount": len(self.records), "nested": {"rate": 0.5, "tags": ["a", "é\u2028😀"]}})

    def append(self, payload, type="custom.sample"):
        seq = len(self.records) + 1
        draft = Draft(
            id=f"event-{seq}",
            type=type,
            source=Source("api"),
            time=NOW,
            payload=canonical(payload),
            fingerprint=b"",
            context=Context(actor=Actor(type="ai_agent", id="agent:a"), execution_id="run-1"),
            redaction=Redaction(fields=("payload.note",), key_version=1, policy="default-v1"),
            extensions=canonical({"unknown": {"kept": True}}),
        )
        previous = self.records[-1].hash if self.records else NO_PREVIOUS_HASH
        self.records.append(seal(draft, tenant="acme", seq=seq, previous_hash=previous, salt=os.urandom(16), now=NOW))
        self.tree.append(self.records[-1].hash)

    def remove(self, first, last, reason=None):
        for record in self.records[first - 1 : last]:
            record.salt = record.payload = record.extensions = None
        if reason:
            self.append({"reason": reason, "ranges": [[first, last]]}, type="ledger.redacted")

    def rotate(self, origin=ORIGIN):
        old, self.signer = self.signer, Signer(origin, os.urandom(32))
        self.handovers.append(sign_handover(old, self.signer))

    def checkpoint(self):
        return Checkpoint.sign(len(self.records), self.tree.roots[-1], self.signer)

    def export(self, path, seqs=None, selection=None, *, withhold=(), earlier_size=None, witnessed=()):
        with path.open("wb") as out, closing(ExportWriter(out, self.tree.subtree)) as writer:
            for seq in range(1, len(self.records) + 1) if seqs is None else seqs:
                writer.add(self.records[seq - 1], withhold=seq in withhold)
            for record in self.records:
                if record.type == "ledger.redacted":
                    writer.account_for(record, len(self.records))
            writer.finish(
                selection=selection or ExportSelection(),
                checkpoint=self.checkpoint(),
                signer=self.signer,
                handovers=self.handovers,
                schemas={"custom.sample@1.0.0": {"type": "object"}},
                earlier_size=earlier_size,
                now=NOW,
                witnessed=witnessed,
            )
        return path


class Unpacked:
    """An export's folder in the hands of a forger."""

    def __init__(self, zip_path):
        self.path = zip_path.with_suffix("")
        with ZipFile(zip_path) as zipped:
            zipped.extractall(self.path)
        (self.events,) = (self.path / "events").iterdir()
        self.manifest = json.loads((self.path / "manifest.json").read_bytes())
        self.records = [json.loads(line) for line in self.events.read_bytes().split(b"\n")[:-1]]

    def save(self, records=None):
        lines = map(rfc8785.dumps, self.records if records is None else records)
        self.events.write_bytes(b"".join(line + b"\n" for line in lines))
        return self.path

    def sign(self, signer):
        """As a forger who has the log's key would."""
        self.save()
        for name in self.manifest["files"]:
            self.manifest["files"][name] = checksum((self.path / name).read_bytes())
        content = json.dumps(self.manifest).encode()
        (self.path / "manifest.json").write_bytes(content)
        note = Note.sign(manifest_note_text(self.manifest["origin"], checksum(content)), signer)
        (self.path / "manifest.note").write_bytes(str(note).encode())
        return self.path


def checksum(content):
    return "sha256:" + sha256(content).hexdigest()
