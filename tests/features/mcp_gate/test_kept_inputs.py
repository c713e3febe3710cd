import pytest

from tests.support.approvals import add_policy
from tests.support.inputs import read_input

pytestmark = pytest.mark.one_database


async def test_the_gate_keeps_only_the_arguments_that_a_rule_asks_for(gates, owner):
    await add_policy(owner, {"arguments": {"amount": {"above": 100}}}, effect="deny", keep_input=True)
    gate = await gates.start()
    await gate.ask(1, "wire", {"amount": 5000})
    await gate.ask(2, "wire", {"amount": 5})
    assert await gate.end() == 0
    assert [await read_input(owner, {"amount": amount}) for amount in (5000, 5)] == [{"amount": 5000}, "not_found"]
