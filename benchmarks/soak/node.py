"""The soak's node. Each start of a handler is a line in the ledger's file."""

import asyncio
import os

from relay_sdk.fleet import Context, action, define_node, on_message

_STARTS = os.open(os.environ["SOAK_STARTS"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
_LIFE = os.urandom(6).hex()  # a process id could be used again


async def work(input: dict, ctx: Context) -> str:
    os.write(_STARTS, f"{_LIFE} {ctx.invocation_id}\n".encode())
    n = ctx.message.text.removeprefix("work ") if ctx.message else input["n"]
    if int(n) % 10 == 0:
        await asyncio.sleep(0.05)
    return n


node = define_node(
    name=os.environ["SOAK_NAME"],
    capabilities={"work": action(work, queue=True)},
    triggers=[on_message("work", channel="#general", match="work ")],
)
