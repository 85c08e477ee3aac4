"""A node's way to its broker, which outlasts any one socket."""

import asyncio
import uuid
from typing import Any

from relay_sdk.fleet.enrollment import Identity
from relay_sdk.fleet.errors import BrokerError
from relay_sdk.fleet.http import Broker, path
from relay_sdk.fleet.link import Link
from relay_sdk.wire.codec import Json
from relay_sdk.wire.objects import Message

_POST_SECONDS = 30


class Uplink:
    node: Identity
    """Set before the first frame can arrive."""

    def __init__(self, url: str) -> None:
        self.broker = Broker(url)
        self.link: Link | None = None
        self.changed = asyncio.Event()

    def use(self, link: Link | None) -> None:
        self.link = link
        self.changed.set()
        self.changed = asyncio.Event()

    async def connected(self) -> Link:
        while self.link is None:
            await self.changed.wait()
        return self.link

    async def send(self, frame: Json) -> None:
        """With no link, the frame is dropped."""
        if self.link is not None:
            await self.link.send(frame)

    async def read(self, path: str, **options: Any) -> Any:
        return await self.broker.call("GET", path, self.node.token, **options)

    async def post(self, channel: str, body: Json) -> Message:
        node, key = self.node, uuid.uuid4().hex

        async def send() -> Message:
            where, content = path("channels", channel, "messages"), {"from": node.name, **body}
            posted = await self.broker.call("POST", where, node.token, content, key=key, repeat_for=_POST_SECONDS)
            return Message.model_validate({"channel_name": channel, **posted})

        try:
            return await send()
        except BrokerError as error:
            if error.code != "agent_not_found" or "from" in body or node.api_key is None:
                raise
        try:  # a node posts as an agent, so make one with its name
            agent = {"name": node.name, "type": "system", "auto_join_general": False}
            await self.broker.call("POST", path("agents"), node.api_key, agent, repeat_for=_POST_SECONDS)
        except BrokerError as error:
            if error.code != "agent_already_exists":
                raise
        return await send()
