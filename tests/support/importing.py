"""Importers run against the server's own admission rules, without the rest of the server."""

import json
from collections import Counter
from datetime import UTC, datetime

from factbus.connectors.importers import Options
from factbus.connectors.importers.files import find_files
from factbus.connectors.importers.run import ImportRun, known_importers, load_importer
from factbus.errors import InvalidError
from factbus.events.admission import admit
from factbus.events.sender import Sender


class Destination:
    """Keeps everything that it is sent, and each event once."""

    def __init__(self):
        self.received = b""
        self.events = {}

    def send(self, batch):
        return [self._take(body) for body in batch]

    def _take(self, body):
        self.received += body
        try:
            draft = admit(body, Sender("default", "token", True, bytes(32), datetime.now(UTC)))
        except InvalidError as error:
            return {"status": "rejected", "error": error.describe()}
        known = draft.id in self.events
        self.events.setdefault(draft.id, json.loads(body))
        return {"status": "duplicate" if known else "accepted"}

    def run(self, kind, **options):
        return ImportRun(load_importer(known_importers()[kind]), Options(**options), self.send, lambda problem: None)

    def take(self, kind, *paths, **options):
        files = list(find_files(paths, load_importer(known_importers()[kind]).file_patterns))
        run = self.run(kind, paths=files, **options)
        run.import_files(files)
        return run.tally

    def payloads(self, type):
        return [event["Payload"] for event in self.events.values() if event["Type"] == type]

    @property
    def edges(self):
        return Counter((e["OriginRef"], e["ResourceRef"], e["Mode"]) for e in self.payloads("edge.observed"))

    @property
    def findings(self):
        return [finding["Title"] for finding in self.payloads("finding.reported")]


def write_json_lines(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def audit_line(statement=1, *, table="public.orders", sql="SELECT 1", time="2026-03-02 09:00:00.120 UTC", pid=7):
    """A read by `clerk`, as Debian's PostgreSQL writes it to stderr."""
    return f"{time} [{pid}] clerk@erp LOG:  AUDIT: SESSION,{statement},1,READ,SELECT,TABLE,{table},{sql},<none>\n"
