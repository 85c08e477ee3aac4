"""The frames with which a provider joins its node, stays on it and leaves."""

from broker_emulator.core.effects import Close
from broker_emulator.core.errors import Refusal
from broker_emulator.core.tx import Tx
from broker_emulator.relay.actions import catalogue, recovery
from broker_emulator.relay.agents import hosting, presence
from broker_emulator.relay.departures import Departure, departs
from broker_emulator.relay.nodes import providers, roster
from broker_emulator.relay.nodes.link import DEFAULT_PROVIDER, Link
from broker_emulator.relay.profiles import Trait, has
from broker_emulator.relay.tables import Agent, Node, Provider
from relay_sdk.wire.codec import Json
from relay_sdk.wire.frames import Capability, NodeDeregister, NodeHeartbeat, NodeRegister, ProviderIdentity
from relay_sdk.wire.names import CURSOR, REPO_TAG

_CLOUD_TAG = "cloud:"


def _as_sent(capabilities: list[Capability]) -> list[Json]:
    unique: dict[str, Json] = {}
    for capability in capabilities:
        unique.setdefault(capability.name, capability.model_dump(by_alias=True, exclude_unset=True))
    return list(unique.values())


def _own_node(tx: Tx, link: Link, node_id: str | None, name: str | None) -> Node:
    node = link.node(tx)
    if node_id not in (None, node.id):
        raise Refusal(409, "node_id_mismatch", f"This token belongs to the node {node.id!r}, not to {node_id!r}")
    if name is not None:
        roster.require_name_free(tx, name, node.id)
    return node


def register(tx: Tx, link: Link, frame: NodeRegister) -> Json:
    node = _own_node(tx, link, frame.node_id, frame.name)
    identity = frame.provider or ProviderIdentity(name=DEFAULT_PROVIDER, instance_id=link.connection_id)
    capabilities = _as_sent(frame.capabilities)
    has_cursor = has(tx, Trait.DELIVERY_CURSOR) and any(capability["name"] == CURSOR for capability in capabilities)
    provider = tx.update(
        _bind(tx, link, identity),
        online=True,
        seen_at=tx.now,
        handlers_live=bool(capabilities),
        capabilities=capabilities,
        has_cursor=has_cursor,
        inventory_due=has_cursor,
        max_agents=frame.max_agents,
        tags=_sent_tags(frame),
    )
    catalogue.offer(tx, provider)
    details = {"name": frame.name, "version": frame.version, "machine_id": frame.machine_id or node.machine_id}
    node = providers.mark_online(tx, providers.summarize(tx, node), tags=_tags(tx, node, provider), **details)
    if not has_cursor:
        _attach_agents(tx, provider)
    recovery.welcome_back(tx, provider)
    link.provider_name = provider.name
    contract = {"registration_contract": "relay:node-registration-v1"} if has(tx, Trait.ROSTER_CONTRACT) else {}
    return roster.view(tx, node) | {
        "provider": identity.model_dump(),
        **contract,
        "accepted_capabilities": [
            {"name": capability["name"], "kind": roster.kind_of(capability), "accepted": True}
            for capability in capabilities
        ],
    }


def _attach_agents(tx: Tx, provider: Provider) -> None:
    for agent in tx.all(Agent, node_id=provider.node_id):
        if agent.provider in (None, provider.name) and agent.connection_id != provider.connection_id:
            hosting.attach(tx, agent, provider)


def _bind(tx: Tx, link: Link, identity: ProviderIdentity) -> Provider:
    """Give this socket the provider's name, unless another instance holds it and has been heard from lately."""
    current = link.provider(tx)
    if current is not None and current.name != identity.name:
        providers.disconnect(tx, current)
    binding = {"instance_id": identity.instance_id, "connection_id": link.connection_id}
    provider = tx.find(Provider, node_id=link.node_id, name=identity.name)
    if provider is None:
        return tx.insert(Provider, node_id=link.node_id, name=identity.name, seq=tx.new_id(), seen_at=tx.now, **binding)
    if provider.connection_id is not None and provider.connection_id != link.connection_id:
        if provider.instance_id != identity.instance_id and tx.now - provider.seen_at <= tx.timers.provider_attach:
            message = f"Another process is serving as the provider {identity.name!r} on this node"
            raise Refusal(409, "provider_instance_conflict", message)
        tx.emit(Close(provider.connection_id, 1000, "superseded"))
        providers.detach_agents(tx, provider)
    return tx.update(provider, **binding)


def _sent_tags(frame: NodeRegister) -> list[str]:
    dropped = _CLOUD_TAG if frame.repo_keys is None else (_CLOUD_TAG, REPO_TAG)
    return [tag for tag in frame.tags if not tag.startswith(dropped)] + [
        REPO_TAG + key for key in frame.repo_keys or []
    ]


def _tags(tx: Tx, node: Node, provider: Provider) -> list[str]:
    """The latest register decides, except that having no tags leaves the other providers' alone."""
    tags = provider.tags or [tag for other in roster.providers_of(tx, node.id) for tag in other.tags]
    if tags and not provider.tags and not departs(tx, Departure.TAGS_KEPT, node=node.name):
        tags = []
    return list(dict.fromkeys([*(tag for tag in node.tags if tag.startswith(_CLOUD_TAG)), *tags]))


def _speaker(tx: Tx, link: Link, claimed: ProviderIdentity | None) -> Provider | None:
    """The socket's provider. One that has none speaks for the provider that it names, if that has no socket."""
    name = claimed.name if claimed else DEFAULT_PROVIDER
    return link.provider(tx) or tx.find(Provider, node_id=link.node_id, name=name, connection_id=None)


def _only_hosts_agents(provider: Provider) -> bool:
    """Such a provider has no handlers. Older official brokers say that as `handlers_live: false`, and take spawns."""
    return provider.has_cursor and all(roster.kind_of(capability) == "capacity" for capability in provider.capabilities)


def heartbeat(tx: Tx, link: Link, frame: NodeHeartbeat) -> Json:
    node = _own_node(tx, link, frame.node_id, frame.name)
    before = _speaker(tx, link, frame.provider)
    if before is None:
        return {}
    report = {"handlers_live": frame.handlers_live or _only_hosts_agents(before), "active_agents": frame.active_agents}
    load = frame.load if frame.load_reported or not has(tx, Trait.OPTIONAL_LOAD) else None
    provider = tx.update(before, online=True, seen_at=tx.now, load=load, **report)
    offer_changed = False
    if frame.capabilities is not None:
        capabilities = [c for c in _as_sent(frame.capabilities) if c["name"] != CURSOR]
        capabilities += [c for c in before.capabilities if c["name"] == CURSOR]
        max_agents = before.max_agents if frame.max_agents is None else frame.max_agents
        if offer_changed := (capabilities, max_agents) != (before.capabilities, before.max_agents):
            provider = tx.update(provider, capabilities=capabilities, max_agents=max_agents)
            catalogue.offer(tx, provider)
            node = providers.summarize(tx, node)
    providers.mark_online(tx, node, name=frame.name or node.name, version=frame.version or node.version)

    if before.inventory_due:
        # Older official brokers send no inventory. One that still counts agents has only reconnected.
        tx.update(provider, inventory_due=False)
        if frame.active_agents:
            _attach_agents(tx, provider)
    if not before.online:
        for agent in tx.all(Agent, node_id=node.id, connection_id=link.connection_id):
            presence.set_status(tx, agent, "active")
    if roster.can_work(provider) and (offer_changed or not roster.can_work(before)):
        recovery.send_waiting(tx, provider)
    elif provider.active_agents < before.active_agents:
        recovery.send_waiting_spawns(tx)
    return {"agent_presence": True, "agent_id": direct["agent_id"]} if (direct := node.direct_agent) else {}


def deregister(tx: Tx, link: Link, frame: NodeDeregister) -> None:
    link.node(tx)
    if provider := _speaker(tx, link, frame.provider):
        providers.remove(tx, provider)
