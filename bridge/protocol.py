"""The bodies that Bridge and a CrewX server exchange. No I/O.

CrewX does not publish its routes, so this protocol is Relay Lab's own. Unknown keys are ignored.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,99}$")]
"""It goes into URLs, and a run's into a runner's argv, where it must not read as a flag."""
Name = Annotated[str, Field(min_length=1, max_length=200)]
Token = Annotated[str, Field(pattern=r"^[!-~]+$", max_length=1000, repr=False)]
Count = Annotated[int, Field(ge=0, lt=2**53)]

MAX_TEXT = 1_000_000
"""Characters in one message."""

DiagnosticCode = Literal[
    "folder_not_approved",
    "folder_identity_changed",
    "adapter_not_allowed",
    "permission_not_allowed",
    "permission_unenforceable",
    "capacity_reached",
    "config_unsafe",
    "runtime_missing",
    "runtime_unauthenticated",
    "start_timeout",
    "start_interrupted",
    "runner_exited",
    "unsupported_command",
]


class Shape(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)


class Enroll(Shape):
    code: str
    install_id: Annotated[str, Field(min_length=1, max_length=200)]
    name: Name
    platform: Name
    version: Name


class WorkspaceRef(Shape):
    id: str
    slug: str
    name: str


class Enrolled(Shape):
    machine_id: Id
    workspace: WorkspaceRef
    token: Token


class Health(Shape):
    status: Literal["ok", "degraded"]
    quarantined_outcomes: Count = 0
    pending_outcomes: Count = 0


class FolderRef(Shape):
    id: str
    identity: str
    """Empty in a command, if the machine has not reported that folder."""


class SharedFolder(FolderRef):
    name: str


class Heartbeat(Shape):
    version: Name
    runtimes: list[dict[str, object]] = []
    folders: list[SharedFolder] = []
    policy: dict[str, object] = {}
    active_run_ids: list[str] = []
    health: Health | None = None


class Pace(Shape):
    """The answer to a heartbeat."""

    heartbeat_interval_ms: Count = 15_000
    min_claim_interval_ms: Count = 500
    stop_run_ids: list[str] = []


class Command(Shape):
    id: Id
    type: Name
    lease_id: Annotated[str, Field(max_length=1000)]
    lease_ms: Count
    attempt: Count = 1
    run_id: Annotated[str, Field(max_length=1000)] | None = None


class AgentRef(Shape):
    id: Name
    name: Name
    adapter: Name
    permission: Name
    model: str | None = None
    instructions: Annotated[str, Field(max_length=MAX_TEXT)] | None = None


class Start(Command):
    run_id: Id
    agent: AgentRef
    folder: FolderRef
    run_token: Token
    runner_scope: Name | None = None


class Lease(Shape):
    lease_id: str


class Diagnostic(Shape):
    code: Name
    message: Annotated[str, Field(max_length=4000)]


class Outcome(Shape):
    status: Literal["succeeded", "failed"]
    diagnostic: Diagnostic | None = None


class Completion(Outcome, Lease):
    pass


class Exit(Shape):
    reason: Literal["stopped", "exited", "crashed", "restart"]
    exit_code: Annotated[int, Field(ge=-255, le=255)] | None = None
    diagnostic: Diagnostic | None = None
    resume: bool = False


class Message(Shape):
    id: Name
    seq: Count
    role: str = "user"
    text: str


class Inbox(Shape):
    messages: list[Message]


class Event(Shape):
    id: Name
    kind: Literal["message", "error", "lifecycle"]
    text: Annotated[str, Field(max_length=MAX_TEXT)] | None = None
    in_reply_to: Name | None = None


class Events(Shape):
    events: Annotated[list[Event], Field(max_length=100)]


DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
Link = Annotated[str, Field(pattern=r"^https?://[!-~]+$")]
"""It is given to a browser."""


class DeviceCode(Shape):
    device_code: Annotated[str, Field(repr=False)]
    user_code: Name
    verification_uri: Link
    verification_uri_complete: Link | None = None
    expires_in: Count
    interval: Count = 5


class Signed(Shape):
    access_token: Token


class Membership(Shape):
    slug: Id
    name: str
    role: str


class Me(Shape):
    name: str
    workspaces: list[Membership]
