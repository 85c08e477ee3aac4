"""The node under measurement."""

import time

from pydantic import BaseModel

from relay_sdk.fleet import Context, define_node


class Payload(BaseModel):
    n: int
    text: str


async def echo(input: Payload) -> Payload:
    return input


async def stamp(ctx: Context) -> dict:
    return {"started_at": time.time()}


node = define_node(name="bench", capabilities={"echo": echo, "stamp": stamp})
