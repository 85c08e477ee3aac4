"""Serve it with `agent-relay node up --config release_bot.py`."""

import re

from pydantic import BaseModel

from relay_sdk.fleet import Context, define_node, on_message


class Release(BaseModel):
    service: str
    version: str


async def release(input: Release, ctx: Context) -> dict[str, str]:
    """Tag a release, and say so."""
    tag = f"{input.service}-v{input.version}"
    await ctx.send_message("#deploys", f"Released {tag}")
    return {"tag": tag}


node = define_node(
    name="release-bot",
    capabilities={"release": release},
    triggers=[
        on_message("release", channel="#deploys", match=re.compile(r"ship (?P<service>\w+) (?P<version>[\d.]+)"))
    ],
)
