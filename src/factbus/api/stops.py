"""What stops an agent."""

from msgspec import Struct


class AgentStop(Struct, frozen=True):
    """`code` is a reason code such as `agent_suspended`. `message` is a sentence that the agent's model may read.

    With `when`, it stops only the calls that have all those facts: `agent`, `session`, `model` or `provider`.
    """

    code: str
    message: str
    when: dict[str, str] = {}
