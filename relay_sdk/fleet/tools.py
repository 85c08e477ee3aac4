"""A workspace as MCP tools."""

from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from relay_sdk.fleet.errors import DefinitionError, FleetError
from relay_sdk.fleet.workspace import Workspace
from relay_sdk.harness import Level
from relay_sdk.harness.tools import Arguments, Toolbox
from relay_sdk.wire.codec import Json

NAME = "agent-relay"

Place = Annotated[str, Field(description="A channel, or @name for the direct conversation with that agent.")]


class Post(Arguments):
    channel: Place
    text: str


class Direct(Arguments):
    to: str = Field(description="An agent's name.")
    text: str


class Reply(Arguments):
    message_id: str
    text: str


class Read(Arguments):
    channel: Place
    limit: int = Field(default=20, ge=1, le=100)


class Query(Arguments):
    capability: str | None = Field(default=None, description="Such as spawn:claude.")
    name: str | None = None


class Invoke(Arguments):
    action: str
    input: Json = {}  # noqa: RUF012
    node: str | None = None
    timeout: float = Field(default=60, gt=0, description="Seconds.")


class Spawn(Arguments):
    name: str = Field(description="The worker's name.")
    cli: str | None = Field(default=None, description="A harness, such as claude or codex. Give this or persona.")
    persona: str | None = Field(default=None, description="An id, or the path of a JSON file in the node's project.")
    task: str | None = Field(default=None, description="Its first message. The answer goes to its first channel.")
    inputs: dict[str, str] | None = Field(default=None, description="Values for the persona's inputs.")
    model: str | None = Field(default=None, description="Only with cli.")
    session_ref: str | None = Field(default=None, description="Only with cli: the conversation to resume.")
    permission: Level | None = None
    target_node: str | None = None
    repo: str | None = Field(default=None, description="owner/name: work in a node's checkout of this.")
    worker_cwd: str | None = Field(default=None, description="A folder inside the one that the node allows.")
    persona_cwd: str | None = None
    cwd: str | None = None
    channels: list[str] | None = None
    channel: str | None = None
    reply_to: str | None = Field(default=None, description="Send the task's answer to this agent, in a DM.")
    organization: str | None = None
    project: str | None = None
    workstream: str | None = None
    role: str | None = None
    objective: str | None = None


class Confirm(Arguments):
    invocation_id: str


class Release(Arguments):
    name: str
    delete_agent: bool = Field(default=False, description="Also take it off the roster.")


def messaging_tools(workspace: Workspace, data: Callable[[], Json] = dict, mask: Callable[[str], str] = str) -> Toolbox:
    """An official broker runs whichever `agent-relay mcp` is on its PATH, and needs the names of the first four."""

    async def post_message(input: Post) -> object:
        """Post to a channel."""
        return {"message": await workspace.post(input.channel, mask(input.text), data=data())}

    async def send_dm(input: Direct) -> object:
        """Send a direct message."""
        return {"message": await workspace.post(f"@{input.to.removeprefix('@')}", mask(input.text), data=data())}

    async def reply_to_thread(input: Reply) -> object:
        """Post in a message's thread."""
        return {"message": await workspace.reply(input.message_id, mask(input.text), data=data())}

    async def check_inbox(input: Arguments) -> object:
        """List your unread channels and direct messages, and your mentions."""
        return await workspace.inbox()

    async def read_messages(input: Read) -> object:
        """Read the latest messages, oldest first."""
        found = await workspace.messages(input.channel, limit=input.limit)
        return {"messages": [each.model_dump(include={"id", "agent_name", "text", "created_at"}) for each in found]}

    async def list_agents(input: Arguments) -> object:
        """List the workspace's agents and people, and whether each is online."""
        return {"agents": await workspace.presence()}

    return Toolbox(NAME, [post_message, send_dm, reply_to_thread, check_inbox, read_messages, list_agents], FleetError)


def fleet_tools(workspace: Workspace) -> Toolbox:
    async def query_nodes(input: Query) -> object:
        """List the fleet's nodes, with their capabilities and repositories."""
        found = await workspace.nodes(capability=input.capability, name=input.name)
        return {"nodes": [node.model_dump() | {"repo_keys": node.repo_keys} for node in found]}

    async def invoke_action(input: Invoke) -> object:
        """Run an action on a node, and wait for its result."""
        return {"invocation": await workspace.invoke(input.action, input.input, node=input.node, timeout=input.timeout)}

    async def spawn(input: Spawn) -> object:
        """Start a coding agent on a node, from a harness (cli) or a persona, and wait until it is ready."""
        if (input.cli is None) == (input.persona is None):
            raise DefinitionError("Give exactly one of cli and persona")
        if len(folders := {input.worker_cwd, input.persona_cwd, input.cwd} - {None}) > 1:
            raise DefinitionError("Give one of worker_cwd, persona_cwd and cwd")
        same = {"persona", "task", "inputs", "model", "session_ref", "permission", "repo", "reply_to"}
        described = {"organization", "project", "workstream", "role", "objective"}
        worker = await workspace.spawn(
            input.cli,
            name=input.name,
            node=input.target_node,
            cwd=next(iter(folders), None),
            channels=[input.channel] if input.channel and input.channels is None else input.channels,
            metadata=input.model_dump(include=described, exclude_none=True),
            **input.model_dump(include=same),
        )
        return {"worker": worker}

    async def confirm_spawn(input: Confirm) -> object:
        """Find out how a spawn that was reported as unconfirmed has ended. Use this rather than spawning again."""
        return {"worker": await workspace.confirm_spawn(input.invocation_id)}

    async def release(input: Release) -> object:
        """Stop a worker."""
        await workspace.release(input.name, delete_agent=input.delete_agent)
        return {"released": input.name}

    messaging = messaging_tools(workspace).tools
    return Toolbox(NAME, [spawn, confirm_spawn, release, query_nodes, invoke_action, *messaging], FleetError)
