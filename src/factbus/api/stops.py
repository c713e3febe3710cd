"""What stops an agent, whatever it is about to do."""

from msgspec import Struct


class AgentStop(Struct, frozen=True):
    """`code` is a reason code such as `agent_suspended`. `message` is a sentence that the agent's model may read."""

    code: str
    message: str
