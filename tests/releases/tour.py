"""Nearly every command, run with `--json` against a release's data folder, for the shapes of what they print."""

import json
import shlex

from tests.releases.surface import shape
from tests.support.cli import run_cli

FILES = {
    "event.json": '{"Type": "custom.shipped", "Source": "shop", "Payload": {"parcels": 2}}',
    "schema.json": '{"type": "object", "properties": {"parcels": {"type": "integer"}}}',
    "grants.yaml": "grants:\n- {origin: packer, resource_kind: file, resource: /srv/labels, mode: read}\n",
    "rule.yaml": "match: {action: deploy}\n",
    "flow.yaml": "name: Tour\nsteps:\n- {ref: gate, kind: approval-gate, config: {action: tour.go}}\n",
}

# `name = command` keeps the answer for later lines. `WHO: command` runs it under the token kept as WHO.
STEPS = """
agent = tokens create tour-agent --role agent --agent packer
person = tokens create tour-person --role editor --user reviewer
approver = tokens create tour-approver --role approver --user approver-1
tokens list
tenants create tour
tenants list
schemas add custom.shipped {folder}/schema.json
schemas list
schemas show custom.shipped
publish {folder}/event.json
schemas quarantine
import grants {folder}/grants.yaml
connect claude-code
connect otel
connect status
events --type cost.sampled --limit 3
executions list
executions show review-7731
executions find erp CN-2026-0417
spend --by agent --by model
budget = budgets create tour --limit 5
budgets list
budgets update {budget[id]} --limit 6
budgets delete {budget[id]}
access edges
access drift
metrics
findings
hook = subscriptions create tour {receiver} --type cost.sampled
subscriptions list
subscriptions show tour
subscriptions status tour
subscriptions update tour --description Tour
subscriptions rotate-secret tour
subscriptions test tour
subscriptions replay tour --from-seq 1 --to-seq 2
subscriptions redeliver tour
subscriptions types
subscriptions delete tour
sent = deliveries list --subscription demo-receiver
deliveries show {sent[0][id]}
dead = deliveries dead-letters
deliveries discard {dead[0][id]}
key = ledger key
ledger status
ledger checkpoint
ledger records --limit 1
ledger inclusion 2
ledger consistency 2
ledger watch --once --state {folder}/watched
export {folder}/export.zip
verify {folder}/export.zip --key {key[verifier_key]}
schemas check custom.shipped {folder}/schema.json {folder}/export.zip
ledger rotate-key
policies create tour {folder}/rule.yaml --kind approval
policies list
policies show tour
policies update tour {folder}/rule.yaml
policies disable tour
policies enable tour
asked = agent: approvals request deploy service shop --reason Tour
approvals list
approvals show {asked[id]}
approver: approvals approve {asked[id]}
agent: approvals wait {asked[id]}
agent: approvals consume {asked[id]} deploy service shop
asked = agent: approvals request deploy service shop
approver: approvals reject {asked[id]}
asked = agent: approvals request deploy service shop
agent: approvals cancel {asked[id]}
policies delete tour
item = work create Pack --criterion Sealed
other = work create Label
work list
work show {item[id]}
work update {item[id]} --priority 1
work depend {other[id]} {item[id]}
work criterion {other[id]} Printed
work assign {other[id]} agent:packer
work decide {other[id]} size Small
work undecide {other[id]} size
request = work ask {other[id]} user:reviewer Which? --key box --option small --option large
work requests
person: work respond {request[id]} resolve small
offer = handoffs offer {other[id]} user:reviewer
handoffs list
handoffs show {offer[id]}
person: handoffs reject {offer[id]}
offer = handoffs offer {other[id]} user:reviewer
handoffs withdraw {offer[id]}
offer = handoffs offer {other[id]} user:reviewer
person: handoffs accept {offer[id]}
work cancel {other[id]} --reason Tour
work archive {other[id]}
work ready {item[id]}
work block {item[id]} --reason Tour
work unblock {item[id]}
agent: work claim {item[id]}
agent: work renew {item[id]} --fence 1
agent: work release {item[id]} --fence 1
work takeover {item[id]}
work revoke {item[id]} --reason Tour
work unblock {item[id]}
lease = agent: work claim {item[id]}
agent: work evaluate {item[id]} c1 passed --evidence {folder}/rule.yaml --fence {lease[fence]}
agent: work submit {item[id]} --fence {lease[fence]}
work complete {item[id]}
agent: work end-session cli
message = messages send agent:packer Hello --ack
agent: messages inbox
messages list
messages show {message[id]}
agent: messages ack {message[id]}
message = messages send agent:packer Hello
messages retract {message[id]}
bindings register tour a2a --token-id {agent[id]} --inbox user:reviewer
bindings peers
binding = agent: bindings open tour --title Ship
agent: bindings write {binding[id]} Shipping
bindings list
bindings show {binding[id]}
bindings retire tour
workflows check {folder}/flow.yaml
workflows create {folder}/flow.yaml
workflows list
workflows show Tour
workflows update Tour {folder}/flow.yaml
workflows run Tour --dry-run
run = workflows run Tour
workflows runs
workflows status {run[id]}
workflows cancel {run[id]}
workflows delete Tour
erase approver-2 --dry-run
erase approver-2 --skip-vacuum
tokens revoke tour-person
backup {folder}/backup.zip --include-key --data {data}
restore {folder}/backup.zip --data {folder}/restored --accept
tokens recover --data {folder}/restored
"""


def printed_shapes(url, token, data, folder, receiver):
    for name, text in FILES.items():
        (folder / name).write_text(text)
    kept, shapes = {"folder": folder, "data": data, "receiver": receiver}, {}
    for step in STEPS.strip().splitlines():
        name, _, line = step.rpartition(" = ")
        who, _, command = line.rpartition(": ")
        reach = {"FACTBUS_URL": url, "FACTBUS_TOKEN": kept[who]["token"] if who else token}
        ran = run_cli(*(word.format_map(kept) for word in shlex.split(command)), "--json", env=reach)
        assert ran.code == 0, f"{step}: {ran.err}"
        kept[name] = json.loads(ran.out)
        shapes.setdefault(command, set()).update(shape(kept[name]))
    return shapes
