"""An agent that uses the SDK. It runs in the slim environment."""

import asyncio

import factbus

for name in factbus.__all__:
    getattr(factbus, name)

with factbus.Client() as facts:
    with facts.execution(actor="agent:packer", id="slim-run") as run:
        with run.model("claude-haiku-4-5", provider="anthropic") as call:
            call.usage(input_tokens=1000, output_tokens=100)
        with run.tool("post.ship", input={"parcel": 1}) as tool:
            tool.confirm(system="post", type="parcel", id="P-1")
    facts.work.create("Pack", ready=True)
    with facts.work.claim() as job:
        job.submit()
    assert facts.flush(30).waiting == 0


async def read():
    async with factbus.AsyncClient() as facts:
        return [event.payload.cost_micro_usd async for event in facts.events(types=["cost.sampled"])]


print(asyncio.run(read()))
