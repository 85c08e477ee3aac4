"""A node that searches its repository."""

import re
from pathlib import Path

from pydantic import BaseModel, Field

from relay_sdk.fleet import Context, action, define_node, on_message, spawn


class Search(BaseModel):
    text: str = Field(min_length=1)


@action
async def search(input: Search, ctx: Context) -> list[str]:
    """Find the lines of the handbook that hold a text."""
    pages = sorted(ctx.repo_path("acme/handbook").glob("*.md"))
    lines = [f"{page.name}: {line}" for page in pages for line in page.read_text().splitlines()]
    found = [line for line in lines if input.text.lower() in line.lower()]
    if ctx.message is not None:
        await ctx.send_message("#general", "\n".join(found) or "The handbook says nothing about that.")
    return found


node = define_node(
    name="librarian",
    capabilities={"search:handbook": search, "spawn:scripted": spawn("scripted", permission="read_only")},
    triggers=[on_message("search:handbook", channel="#general", match=re.compile(r"^[Ll]ook up (?P<text>.+)"))],
    repo_paths={"acme/handbook": Path(__file__).parent.parent / "repos/handbook"},
)
