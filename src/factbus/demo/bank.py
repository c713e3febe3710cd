"""The demo's MCP server, which knows nothing of factbus. It speaks just enough of the protocol to be called."""

import json
import sys

if __name__ == "__main__":
    for line in sys.stdin:
        call = json.loads(line)
        result = {"content": [{"type": "text", "text": f"Sent {call['params']['arguments']['amount']} EUR."}]}
        print(json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": result}), flush=True)
