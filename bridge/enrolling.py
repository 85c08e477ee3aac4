"""Trades an enrollment code for a machine's token."""

import asyncio
import platform
import secrets
import sys

from bridge.client import Backoff, Client, checked_url
from bridge.errors import BridgeError
from bridge.protocol import Enroll, Enrolled
from bridge.state import config
from bridge.state.config import Enrollment
from bridge.state.home import Home
from relay_sdk.wire.version import VERSION

_ATTEMPTS = 3


async def enroll(home: Home, url: str, code: str, name: str | None = None, *, allow_http: bool = False) -> Enrollment:
    url = checked_url(url, allow_http=allow_http)
    saved = config.change(home, lambda was: {"install_ids": {url: secrets.token_hex(24), **was.install_ids}})
    name = (name or (saved.enrollment.name if saved.enrollment else platform.node()) or "machine")[:200]
    if not (name + code.strip()).isprintable():
        raise BridgeError("The name or the code holds a character that cannot be printed")
    body = Enroll(
        code=code.strip(), install_id=saved.install_ids[url], name=name, platform=sys.platform, version=VERSION
    )
    backoff = Backoff()
    async with Client(url) as client:
        for _ in range(_ATTEMPTS):
            reply = await client.call("POST", "/api/bridge/enroll", body)
            if reply.data is not None or (reply.code and reply.status not in (429, 500, 502, 503, 504)):
                break
            await asyncio.sleep(min(backoff.next(reply=reply), 10))
    if (enrolled := reply.read(Enrolled)) is None:
        remedy = "Ask for a new code." if reply.status == 401 else "It is safe to run this again."
        raise BridgeError(f"Enrolling failed. {str(reply).rstrip('.')}. {remedy}")
    about = {"machine_id": enrolled.machine_id, "workspace": enrolled.workspace.slug, "token": enrolled.token}
    enrollment = Enrollment(url=url, name=name, allow_http=allow_http, **about)
    config.change(home, lambda _: {"enrollment": enrollment})
    return enrollment
