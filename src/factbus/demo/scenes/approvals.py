"""A policy asks for two people, and an agent's tool waits for both without being told to."""

from concurrent.futures import ThreadPoolExecutor

from factbus.client.clients import Client
from factbus.demo.stage import PATIENCE_SECONDS, Stage
from factbus.errors import ConflictError

POLICY = {
    "name": "Refunds need two people",
    "kind": "approval",
    "spec": {
        "match": {"action": "bank.refund"},
        "risk_tier": "critical",
        "expires_in_seconds": 3600,
        "keep_input": True,
    },
}
REFUND = {"invoice": "INV-7731", "amount_eur": 11_800}


def play(stage: Stage) -> None:
    stage.owner.http.post("/v1/m/governance/policies", POLICY)
    first, second = stage.person("approver-1"), stage.person("approver-2")
    with ThreadPoolExecutor() as pool:
        refund = pool.submit(_refund, stage.agent("invoice-reviewer"))
        asked = stage.wait_for("the request", lambda: next(first.approvals.list(status="pending"), None))
        preview = ", ".join((asked.preview or "").splitlines())
        stage.tell(f"{asked.action} is {asked.risk_tier} by policy, so it waits. Deciders see {preview}")
        first.approvals.approve(asked.id)
        try:
            first.approvals.approve(asked.id)
        except ConflictError as refusal:
            stage.warn(f"One person tried to vote twice: {refusal.message}")
        second.approvals.approve(asked.id)
        run_id = refund.result()
    [operation] = stage.owner.http.get(f"/v1/executions/{run_id}")["operations"]
    deciders = " and ".join(vote["actor"]["id"] for vote in operation["approvals"][0]["decisions"])
    stage.tell(f"The tool then {operation['outcome']}, and its timeline names {deciders}.")


def _refund(facts: Client) -> str:
    with (
        facts.execution(actor="agent:invoice-reviewer", name="Refund INV-7731") as run,
        run.tool("bank.refund", input=REFUND, approval_timeout=PATIENCE_SECONDS) as tool,
    ):
        tool.confirm(system="bank", type="refund", id="RF-5520")
    facts.flush(timeout=PATIENCE_SECONDS)
    return run.id
