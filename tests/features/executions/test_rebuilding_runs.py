"""A rebuild does not hide that a run has lost a step."""


async def test_an_erased_step_is_still_missing_after_a_rebuild(owner):
    steps = [{"Type": "request.accepted", "Payload": {"name": name}} for name in ("for ana", "for bo")]
    await owner.publish(*(step | {"Context": {"execution_id": "run"}} for step in steps))
    await owner.ok("POST", "/v1/privacy/erasures", {"subject": "ana", "vacuum": False})
    before = [await owner.ok("GET", path) for path in ("/v1/executions/run", "/v1/executions")]
    await owner.ok("POST", "/v1/views/executions/rebuild")
    assert [await owner.ok("GET", path) for path in ("/v1/executions/run", "/v1/executions")] == before
    assert before[0]["missing_steps"] == 1
