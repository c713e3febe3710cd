"""An MCP server on stdio that writes every line it is sent to a file, and misbehaves when a tool's name asks it to."""

import json
import os
import sys
from pathlib import Path

heard = Path(sys.argv[1])


def answer(message, **fields):
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **fields}), flush=True)


# As text with universal newlines, like the official Python server.
for line in open(0, encoding="utf-8"):  # noqa: SIM115
    with heard.open("a") as file:
        file.write(line)
    message = json.loads(line)
    if not (isinstance(message, dict) and "id" in message and "method" in message):
        continue
    params = message.get("params", {})
    match params.get("name") or message["method"]:
        case "die":
            sys.exit(3)
        case "hang":
            pass
        case "answer":
            answer(message, **params["arguments"])
        case "environment":
            answer(message, result=dict(os.environ))
        case "ask" if "inputResponses" not in params:
            answer(message, result={"resultType": "input_required", "requestState": "round-1"})
        case "tools/list" | "tasks/result":
            answer(message, result=params["reply"])
        case _:
            answer(message, result={"content": [], "params": params})
