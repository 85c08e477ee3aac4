"""config.json: the enrollment, the approved folders and the policy."""

import json
from collections.abc import Callable
from typing import Annotated

from pydantic import Field, ValidationError

from bridge.errors import BridgeError
from bridge.protocol import Token
from bridge.state.home import Home, Stored, explained, locked, save
from relay_sdk.harness import HARNESSES
from relay_sdk.wire.codec import Json, explain

NOT_ENROLLED = "This machine is not enrolled. Run `crewx-bridge install`, or `crewx-bridge enroll` with a code."


class Enrollment(Stored):
    url: str
    machine_id: str
    name: str
    workspace: str
    token: Token
    allow_http: bool = False
    set_up: bool = False
    """`install` has finished with it."""


class Session(Stored):
    """A user's sign-in. Only `install` uses it: the daemon has the machine's token."""

    url: str
    user: str
    token: Token


class Folder(Stored):
    id: str
    name: str
    path: str
    identity: str


class Policy(Stored):
    adapters: list[str] | None = None
    """None allows them all."""
    permissions: list[str] = ["read_only", "standard"]  # noqa: RUF012
    max_runs: Annotated[int, Field(ge=0)] = 2
    start_seconds: Annotated[float, Field(gt=0, le=86_400)] = 120

    def shared(self) -> Json:
        adapters = list(HARNESSES) if self.adapters is None else self.adapters
        return {"adapters": adapters, "permissions": self.permissions, "max_runs": self.max_runs}


class Config(Stored):
    version: int = 1
    install_ids: dict[str, str] = Field(default={}, repr=False)
    """By server. Each is saved before it is first sent, so that a lost answer makes no second machine."""
    enrollment: Enrollment | None = None
    session: Session | None = None
    folders: list[Folder] = []  # noqa: RUF012
    policy: Policy = Policy()

    def enrolled(self) -> Enrollment:
        if self.enrollment is None:
            raise BridgeError(NOT_ENROLLED)
        return self.enrollment


def read(home: Home) -> Config:
    home.check()
    path = home.path / "config.json"
    try:
        with explained("read", path):
            return Config.model_validate(json.loads(path.read_bytes()) if path.exists() else {})
    except (ValueError, RecursionError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else f"it is not JSON: {error}"
        raise BridgeError(f"{path} is damaged ({cause}). Mend it, or move it away and enroll again.") from None


def change(home: Home, changes: Callable[[Config], dict[str, object]]) -> Config:
    home.check()
    with locked(home.folder() / "config.lock", 10):
        before = read(home)
        if (config := before.model_copy(update=changes(before))).model_dump() != before.model_dump():
            save(home.path / "config.json", config)
    return config
