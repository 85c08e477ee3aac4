"""Choosing who gets an invocation. Nothing here writes."""

from typing import NamedTuple

from broker_emulator.core.tx import Tx
from broker_emulator.relay.nodes import roster
from broker_emulator.relay.nodes.link import DEFAULT_PROVIDER
from broker_emulator.relay.tables import Action, Agent, Node, Provider


def provider_of_agent(tx: Tx, agent: Agent | None) -> Provider | None:
    """The provider on whose socket the agent can be reached now."""
    if agent is None or agent.connection_id is None:
        return None
    return tx.find(Provider, connection_id=agent.connection_id, online=True)


def provider_of(tx: Tx, action: Action) -> Provider | None:
    """The provider that can take a call to the action now."""
    if action.agent_id is not None:
        return provider_of_agent(tx, tx.find(Agent, id=action.agent_id))
    provider = tx.find(Provider, node_id=action.node_id, name=action.provider)
    return provider if provider is not None and roster.can_work(provider) else None


class SpawnRoute(NamedTuple):
    """How a node takes a spawn."""

    shadow: Action | None
    """An action of the capability's name gets the spawn in place of the node's capacity."""
    provider_name: str
    provider: Provider | None
    """Set if it can take work now."""


def spawn_route(tx: Tx, node: Node, capability: str, *, past_shadow: bool = False) -> SpawnRoute:
    shadow = None if past_shadow else tx.find(Action, name=capability, node_id=node.id)
    if shadow is not None:
        return SpawnRoute(shadow, str(shadow.provider), provider_of(tx, shadow))
    providers = roster.providers_of(tx, node.id)
    declaring = [
        provider
        for provider in providers
        if any(c["name"] == capability and roster.kind_of(c) == "capacity" for c in provider.capabilities)
    ] or [provider for provider in providers if provider.name == DEFAULT_PROVIDER]
    working = next(filter(roster.can_work, declaring), None)
    return SpawnRoute(None, (working or declaring[0]).name if declaring else DEFAULT_PROVIDER, working)


def nodes_for_spawn(tx: Tx, capability: str) -> list[Node]:
    """The nodes that offer the capability and have room, best first."""
    ranked = []
    for node in tx.all(Node, online=True):
        if roster.offers(node, capability) and roster.has_room(tx, node):
            providers = roster.providers_of(tx, node.id)
            if any(map(roster.can_work, providers)):
                load = roster.load_of(providers)
                ranked.append((load is None, load or 0, roster.slots_taken(tx, node), node.name, node))
    return [entry[-1] for entry in sorted(ranked)]
