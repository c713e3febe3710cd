"""A database's audit log and a file of grants, imported, and the drift between them."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from factbus.connectors.importers.grants import Grants
from factbus.connectors.importers.importer import Options
from factbus.connectors.importers.run import ImportRun
from factbus.demo.stage import Stage

ROLE = "invoice_reviewer"
MESSAGES = (
    "LOG:  AUDIT: SESSION,1,1,READ,SELECT,TABLE,billing.invoices,SELECT * FROM billing.invoices WHERE id = 1042,<none>",
    "LOG:  AUDIT: SESSION,2,1,WRITE,INSERT,TABLE,billing.credit_notes,INSERT INTO billing.credit_notes ...,<none>",
    "LOG:  AUDIT: SESSION,3,1,WRITE,UPDATE,TABLE,billing.invoices,UPDATE billing.invoices SET total = 0,<none>",
    "ERROR:  permission denied for table salaries",
)
GRANTS = f"""
grants:
  - {{origin: {ROLE}, resource_kind: postgres.table, resource: "billing.*", mode: read}}
  - {{origin: {ROLE}, resource_kind: postgres.table, resource: billing.credit_notes, mode: write}}
"""


def play(stage: Stage) -> None:
    prefix = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}.000 UTC [4711] {ROLE}@erp"
    (stage.folder / "postgresql.log").write_text("".join(f"{prefix} {message}\n" for message in MESSAGES))
    stage.run("import", "pgaudit", "postgresql.log", show=False)
    (grants := stage.folder / "grants.yaml").write_text(GRANTS)
    stage.tell(f"Imported a pgAudit log, and {_import_grants(stage, grants)} grants to compare it with.")

    http = stage.owner.http
    for edge in http.get("/v1/m/accessgraph/drift", origin=ROLE)["observed_not_permitted"]:
        stage.warn(f"Drift: no grant lets {edge['origin']} {edge['mode']} {edge['resource']}, yet it did.")
    for finding in http.items("/v1/m/security/findings", subject=ROLE):
        stage.warn(f"Finding: {finding['title']}.")


def _import_grants(stage: Stage, path: Path) -> int:
    def send(batch: list[bytes]) -> list[dict[str, Any]]:
        return list(stage.owner.http.post("/v1/events", b"[%b]" % b",".join(batch))["results"])

    run = ImportRun(Grants, Options(), send, lambda problem: stage.warn(problem.message))
    run.import_files([path])
    return run.tally.imported
