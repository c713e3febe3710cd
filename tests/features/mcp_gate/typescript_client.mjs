// Uses a server through the official TypeScript client, and prints what it saw. The arguments are the command.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { CreateMessageRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [command, ...args] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" }, { capabilities: { sampling: {} } });
client.setRequestHandler(CreateMessageRequestSchema, () => ({
  model: "none",
  role: "assistant",
  content: { type: "text", text: "sampled by the client" },
}));
await client.connect(new StdioClientTransport({ command, args, env: process.env }));

const progress = [];
const options = { onprogress: (notice) => progress.push(notice), resetTimeoutOnProgress: true };
const call = (name, input) => client.callTool({ name, arguments: input }, undefined, options);
const seen = {
  tools: (await client.listTools()).tools.map((tool) => tool.name),
  prompts: (await client.listPrompts()).prompts.length,
  sampled: await call("trigger-sampling-request", { prompt: "Hello" }),
  denied: await call("get-env", {}),
  held: await call("get-sum", { a: 2000, b: 3 }),
  progress,
};
await client.close();
console.log(JSON.stringify(seen));
