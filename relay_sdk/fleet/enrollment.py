"""Getting a node's identity: given, remembered, or newly enrolled."""

from dataclasses import dataclass, field

from relay_sdk.fleet.connection import Connection, Settings
from relay_sdk.fleet.errors import BrokerError, ConfigurationError
from relay_sdk.fleet.http import Broker, path
from relay_sdk.fleet.state import Credential, StateFile


@dataclass(frozen=True)
class Identity:
    node_id: str
    name: str
    token: str = field(repr=False)
    api_key: str | None = field(repr=False)
    """With `state`, set only if a key for the node's own workspace is at hand."""
    state: StateFile | None


async def with_key(broker: Broker, connection: Connection) -> tuple[Settings, str]:
    """A missing key is an error only once the broker answers: an emulator leaves its key as it starts."""
    await broker.call("GET", "/health", None)
    settings = connection.resolve()
    if settings.api_key is None:
        raise ConfigurationError(
            f"No workspace key for {settings.url}. Set RELAY_WORKSPACE_KEY; `broker-emulator env` prints an emulator's."
        )
    return settings, settings.api_key


async def open_state(broker: Broker, settings: Settings) -> tuple[str, StateFile]:
    """The id of the key's workspace, and the state kept for it."""
    workspace_id = (await broker.call("GET", path("workspace"), settings.api_key))["id"]
    return workspace_id, StateFile(settings.home, settings.url, workspace_id)


async def identify(broker: Broker, connection: Connection, name: str, *, refused_token: str | None) -> Identity:
    """`refused_token` is one that the broker has just turned down, so it is replaced if it is ours to replace."""
    settings = connection.resolve()
    if settings.node_token is not None:
        return await _given(broker, settings, settings.node_token)
    settings, _ = await with_key(broker, connection)
    _, file = await open_state(broker, settings)
    async with file.locked() as state:
        known = state.nodes.get(name)
        if known is None or known.token == refused_token or settings.node_id not in (None, known.id):
            known = state.nodes[name] = await _enroll(broker, settings, name)
            file.write(state)
    return Identity(known.id, name, known.token, settings.api_key, file)


async def _enroll(broker: Broker, settings: Settings, name: str) -> Credential:
    # Enrolling replaces the token, and so would evict whoever holds it.
    namesakes = await broker.call("GET", path("nodes"), settings.api_key, params={"name": name})
    if any(node["name"] == name and node["live"] for node in namesakes):
        raise ConfigurationError(
            f"A node named {name!r} is already online. Stop it, use another name, or join it with RELAY_NODE_TOKEN."
        )
    body = {"name": name} | ({"node_id": settings.node_id} if settings.node_id else {})
    try:
        node = await broker.call("POST", path("nodes"), settings.api_key, body)
    except BrokerError as error:
        if error.code != "node_token_proof_required":
            raise
        raise ConfigurationError(
            f"The node {name!r} exists, and this broker enrolls it again only with its current token, which is not "
            f"kept here. Set RELAY_NODE_TOKEN, use another name, or delete it: DELETE /v1/nodes/{name}?force=true."
        ) from None
    return Credential(id=node["id"], token=node["token"])


async def _given(broker: Broker, settings: Settings, token: str) -> Identity:
    """Attach under the node's existing name: a register with another would rename it."""
    node = await broker.call("GET", path("node", "me"), token)
    if settings.node_id not in (None, node["id"]):
        raise ConfigurationError(f"The node token belongs to {node['id']!r}, but the node id is {settings.node_id!r}")
    if settings.api_key is not None:
        try:
            workspace_id, file = await open_state(broker, settings)
        except BrokerError as error:
            if error.status != 401:
                raise
        else:
            if workspace_id == node["workspace_id"]:
                return Identity(node["id"], node["name"], token, settings.api_key, file)
    return Identity(node["id"], node["name"], token, None, None)
