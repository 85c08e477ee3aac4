"""CrewX's tables."""

from sqlalchemy import BigInteger, text
from sqlmodel import Field

from broker_emulator.core.tables import Table, document, index, key
from relay_sdk.wire.codec import Json


class CrewUser(Table, table=True):
    """A user's place in one workspace. The same id in another is the same user."""

    id: str = Field(primary_key=True, index=True)
    name: str
    role: str


class Machine(Table, table=True):
    __table_args__ = (index("machine", "install_hash", unique=True),)

    id: str = key()
    install_hash: str
    name: str
    platform: str
    version: str
    revoked: bool = False
    """Its row stays, so that it owns its commands again if it enrolls again."""
    last_heartbeat_at: float | None = None
    runtimes: list[Json] = document([])
    folders: list[Json] = document([])
    policy: Json = document({})
    health: Json | None = document()


class CrewAgent(Table, table=True):
    __table_args__ = (index("crewagent", "name", unique=True),)

    id: str = key()
    name: str
    machine_id: str
    folder_id: str
    adapter: str
    permission: str
    model: str | None = None
    instructions: str | None = None
    state: str = "stopped"
    wanted: bool = False
    """An administrator started it and has not stopped it, so a run that asks to be resumed is."""
    run_id: str | None = None
    """Its latest, active or not."""
    diagnostic: Json | None = document()
    last_seq: int = Field(default=0, sa_type=BigInteger)


class Run(Table, table=True):
    __table_args__ = (
        index("run", "machine_id", "active"),
        index("run", "stop_due_at", where=text("stop_due_at IS NOT NULL")),
    )

    id: str = key()
    agent_id: str
    machine_id: str
    start_id: str
    stop_id: str | None = None
    stop_due_at: float | None = None
    active: bool = True
    started: bool = False
    omissions: int = 0
    """How many heartbeats in a row have left it out."""
    exit_reported: bool = False
    reason: str | None = None


class Command(Table, table=True):
    __table_args__ = (
        index("command", "machine_id", "state"),
        index("command", "lease_ends_at", where=text("lease_ends_at IS NOT NULL")),
    )

    id: str = key()
    type: str
    machine_id: str
    run_id: str | None = None
    state: str = "queued"
    attempt: int = 0
    lease_id: str | None = None
    lease_ends_at: float | None = None
    outcome: Json | None = document()
    extra: Json = document({})
    """For a command that a test has made: the fields that it is delivered with."""


class CrewMessage(Table, table=True):
    __table_args__ = (
        index("crewmessage", "id", unique=True),
        index("crewmessage", "agent_id", "event_id"),
        index("crewmessage", "agent_id", "unanswered", "seq"),
    )

    agent_id: str = key()
    seq: int = Field(primary_key=True, sa_type=BigInteger)
    id: str
    role: str
    text: str
    created_at: float
    unanswered: bool = False
    event_id: str | None = None
    in_reply_to: str | None = None


class SignIn(Table, table=True):
    __table_args__ = (index("signin", "device_hash", unique=True),)

    user_code: str = key()
    device_hash: str
    client: str
    expires_at: float
    interval: int
    polled_at: float = 0.0
    state: str = "pending"
    user_id: str | None = None
    home_id: str | None = None
    """The workspace that the user's token will be stored in."""
