"""The node that stands for our SDK. Another client's row must offer `compat:work` in the same way."""

import asyncio
from pathlib import Path

from relay_sdk.fleet import define_node, spawn


async def work(input: dict[str, str]) -> dict[str, str]:
    with Path(input["ledger"]).open("a") as ledger:  # noqa: ASYNC230
        ledger.write(input["id"] + "\n")
    while not Path(input["gate"]).exists():  # noqa: ASYNC110, ASYNC240
        await asyncio.sleep(0.01)
    return {"id": input["id"]}


node = define_node(name="compat", capabilities={"compat:work": work, "spawn:scripted": spawn("scripted")})
