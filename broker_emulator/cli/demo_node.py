"""The node that the demo serves."""

import re

from pydantic import BaseModel

from relay_sdk.fleet import Context, action, define_node, on_message, spawn


class RunTest(BaseModel):
    suite: str


@action(timeout=60)
async def run_test(input: RunTest, ctx: Context) -> dict[str, object]:
    """Pretend to run a test suite."""
    if ctx.message is not None:
        await ctx.send_message("#deploys", f"The {input.suite} suite passed.")
    return {"ok": True, "suite": input.suite}


node = define_node(
    name="demo-builder",
    capabilities={"run:test": run_test, "spawn:scripted": spawn("scripted", permission="read_only")},
    triggers=[on_message("run:test", channel="#deploys", match=re.compile(r"[Ss]hip (?P<suite>\w+)"))],
)
