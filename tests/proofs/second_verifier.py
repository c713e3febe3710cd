"""A verifier of docs/reference/ledger-format.md that imports nothing of factbus. It trusts the zip to be small."""

import json
from base64 import b64decode
from hashlib import sha256
from zipfile import ZipFile

import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


def text_hash(content):
    return "sha256:" + sha256(content).hexdigest()


def node(left, right):
    return sha256(b"\1" + left + right).digest()


def open_note(note, key):
    name, key_id, public = key.split("+", 2)
    text, _, lines = note.rpartition("\n\n")
    signatures = [b64decode(line.split(" ")[2]) for line in lines.splitlines() if line.startswith(f"— {name} ")]
    [signature] = [each[4:] for each in signatures if each[:4].hex() == key_id]
    Ed25519PublicKey.from_public_bytes(b64decode(public)[1:]).verify(signature, f"{text}\n".encode())
    return text.split("\n")


def check_record(record):
    """Returns its event hash."""
    header = {name: value for name, value in record.items() if name not in ("salt", "payload", "extensions")}
    if header != record:
        salt = b64decode(record["salt"])
        assert len(salt) == 16
        for part in ("payload", "extensions"):
            found = text_hash(salt + rfc8785.dumps(record[part])) if part in record else None
            assert found == record["integrity"].get(f"{part}_hash")
    return sha256(b"\0" + rfc8785.dumps(header)).digest()


def root_from_inclusion(leaf, index, size, proof):
    if size == 1:
        assert not proof
        return leaf
    half, sibling = 1 << (size - 1).bit_length() - 1, b64decode(proof[-1])
    if index < half:
        return node(root_from_inclusion(leaf, index, half, proof[:-1]), sibling)
    return node(sibling, root_from_inclusion(leaf, index - half, size - half, proof[:-1]))


class Tree:
    def __init__(self):
        self.stack = []

    @property
    def size(self):
        return sum(width for width, _ in self.stack)

    def push(self, width, digest):
        while self.stack and self.stack[-1][0] == width:
            width, digest = 2 * width, node(self.stack.pop()[1], digest)
        self.stack.append((width, digest))

    def fill(self, end, hashes):
        for each in hashes:
            widths = (1 << level for level in range(53))
            self.push(max(w for w in widths if self.size % w == 0 and self.size + w <= end), b64decode(each))
        assert self.size == end

    def root(self):
        digest = self.stack[-1][1]
        for _, left in reversed(self.stack[:-1]):
            digest = node(left, digest)
        return digest


def verify(path, pinned):
    """Returns how many records there are, or raises."""
    with ZipFile(path) as zipped:
        files = {name: zipped.read(name) for name in zipped.namelist()}

    def lines(name):
        return files[name].split(b"\n")[:-1]

    content, note = files.pop("manifest.json"), files.pop("manifest.note").decode()
    manifest = json.loads(content)
    key = manifest["verifier_key"]
    assert open_note(note, key) == ["factbus export manifest v1", manifest["origin"], text_hash(content)]
    assert manifest["files"] == {name: text_hash(each) for name, each in files.items()}
    origin, size, root = open_note(files["checkpoint"].decode(), key)
    size, root, keys = int(size), b64decode(root), [key]
    assert origin == manifest["origin"] == key.split("+")[0]
    for handover in reversed(manifest["handovers"]):
        title, old, new = open_note(handover, keys[-1])
        assert open_note(handover, old) == ["factbus key handover v1", old, keys[-1]] == [title, old, new]
        keys.append(old)
    assert pinned in keys

    proven = set()
    for entry in map(json.loads, lines("proofs/redactions.jsonl")):
        record, payload = entry["record"], entry["record"]["payload"]
        assert record["event_type"] == "ledger.redacted"
        assert root_from_inclusion(check_record(record), record["sequence"] - 1, size, entry["inclusion"]) == root
        proven |= {(payload["reason"], seq) for first, last in payload["ranges"] for seq in range(first, last + 1)}

    tree, omitted = Tree(), manifest["omitted"]
    texts = [line for name in sorted(files) if name.startswith("events/") for line in lines(name)]
    assert len(texts) == manifest["records"]
    for run in map(json.loads, lines("proofs/runs.jsonl")):
        tree.fill(run["first_seq"] - 1, run["before"])
        previous = "sha256:" + "0" * 64 if run["first_seq"] == 1 else None
        for seq in range(run["first_seq"], run["last_seq"] + 1):
            record = json.loads(text := texts.pop(0))
            assert (rfc8785.dumps(record), record["sequence"]) == (text, seq)
            assert previous in (None, record["integrity"]["previous_event_hash"])
            tree.push(1, leaf := check_record(record))
            previous = "sha256:" + leaf.hex()
            if "salt" not in record:
                reasons = [it for it in ("expired", "erased") if any(a <= seq <= b for a, b in omitted[it]["ranges"])]
                kind = {"type": record["event_type"], "source": record["source"]["service"]}
                assert (reasons[0], seq) in proven if reasons else kind in omitted["withheld"]["kinds"]
        assert previous == run["last_hash"]
    tree.fill(size, json.loads(files["proofs/after.json"])["hashes"])
    assert (tree.root(), texts) == (root, [])
    return manifest["records"]
