"""Signing in as a user, by the device flow of RFC 8628, and signing out."""

import asyncio
import platform
import time
from collections.abc import Callable

from bridge.client import Client
from bridge.errors import BridgeError
from bridge.protocol import DEVICE_GRANT, DeviceCode, Me, Signed
from bridge.state import config
from bridge.state.config import Session
from bridge.state.home import Home

_CLIENT_ID = "crewx-bridge"
_SLOW_DOWN_SECONDS = 5
_ENDINGS = {"access_denied": "The sign-in was denied.", "expired_token": "The code has expired. Run this again."}


async def whoami(url: str, token: str) -> Me | None:
    """None if the server refuses the token."""
    async with Client(url, token) as client:
        reply = await client.call("GET", "/api/me")
    if (me := reply.read(Me)) is None and reply.status != 401:
        raise BridgeError(f"The server could not say who you are. {reply}")
    return me


async def sign_in(home: Home, url: str, show: Callable[[DeviceCode], None]) -> tuple[str, Me]:
    """Gives the token, which is saved. An earlier one is revoked."""
    async with Client(url) as client:
        name = f"Bridge on {platform.node()}"
        reply = await client.call("POST", "/api/auth/device/code", form={"client_id": _CLIENT_ID, "device_name": name})
        if (code := reply.read(DeviceCode)) is None:
            raise BridgeError(f"Signing in could not begin. {reply}")
        show(code)
        token = await _await_approval(client, code)
    if (me := await whoami(url, token)) is None:
        raise BridgeError("The server refuses the token that it has just given")
    await sign_out(home)
    config.change(home, lambda _: {"session": Session(url=url, user=me.name, token=token)})
    return token, me


async def _await_approval(client: Client, code: DeviceCode) -> str:
    interval, deadline = max(code.interval, 1), time.monotonic() + code.expires_in
    form = {"grant_type": DEVICE_GRANT, "device_code": code.device_code, "client_id": _CLIENT_ID}
    while time.monotonic() < deadline:
        await asyncio.sleep(interval)
        reply = await client.call("POST", "/api/auth/device/token", form=form)
        if signed := reply.read(Signed):
            return signed.access_token
        if reply.code == "slow_down":
            interval += _SLOW_DOWN_SECONDS
        elif reply.status == 400 and reply.code not in (None, "authorization_pending"):
            raise BridgeError(_ENDINGS.get(str(reply.code), f"Signing in failed. {reply}. Run this again."))
    raise BridgeError(_ENDINGS["expired_token"])


async def sign_out(home: Home) -> str | None:
    """The token is forgotten here in any case. Gives the reason, if the server could not be told."""
    if (session := config.read(home).session) is None:
        return None
    async with Client(session.url, session.token) as client:
        reply = await client.call("POST", "/api/auth/logout")
    config.change(home, lambda _: {"session": None})
    return None if reply.data is not None or reply.status == 401 else str(reply)
