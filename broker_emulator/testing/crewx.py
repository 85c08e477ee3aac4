"""A blocking client for a workspace's CrewX administration."""

from typing import Any

from broker_emulator.testing.control import Control
from relay_sdk.wire.codec import Json


class CrewX:
    """Refusals raise BrokerError."""

    def __init__(self, control: Control, slug: str, user_token: str) -> None:
        self.url = control.url
        self._control = control
        self._slug = slug
        self._token = user_token

    def call(self, method: str, path: str, body: Json | None = None) -> Any:
        """`path` follows `/api/workspaces/{slug}`."""
        return self._control.request(method, f"/api/workspaces/{self._slug}{path}", self._token, body)

    def enrollment_code(self) -> str:
        return str(self.call("POST", "/enrollment-codes")["code"])

    def approve(self, user_code: str) -> None:
        """Approve a device's sign-in, as this user."""
        self._control.request("POST", "/api/auth/device/approve", self._token, {"user_code": user_code})

    def machines(self) -> list[Json]:
        return list(self.call("GET", "/machines")["machines"])

    def runs(self) -> list[Json]:
        return list(self.call("GET", "/runs")["runs"])

    def agent(self, id: str) -> Json:
        return dict(self.call("GET", f"/agents/{id}"))

    def command(self, id: str) -> Json:
        return dict(self.call("GET", f"/commands/{id}"))

    def messages(self, agent_id: str) -> list[Json]:
        return list(self.call("GET", f"/agents/{agent_id}/messages")["messages"])
