"""The broker as the application sees it: its routes, and what to do as time passes or the emulator restarts."""

from collections.abc import Callable
from functools import partial

from starlette.routing import BaseRoute, Route, WebSocketRoute

from broker_emulator.core.effects import Close
from broker_emulator.core.runtime import Runtime
from broker_emulator.core.serving import Served
from broker_emulator.core.tx import Tx
from broker_emulator.relay import workspaces
from broker_emulator.relay.actions import catalogue, recovery, releasing, spawning
from broker_emulator.relay.actions import routes as actions
from broker_emulator.relay.agents import presence
from broker_emulator.relay.agents import routes as agents
from broker_emulator.relay.channels import routes as channels
from broker_emulator.relay.deliveries import mailbox
from broker_emulator.relay.deliveries import routes as deliveries
from broker_emulator.relay.face import RelayFace
from broker_emulator.relay.messages import conversations, inbox, search, webhooks
from broker_emulator.relay.messages import routes as messages
from broker_emulator.relay.nodes import providers, simulated
from broker_emulator.relay.nodes import routes as nodes
from broker_emulator.relay.nodes.socket import NodeConnection
from broker_emulator.relay.stream import observers
from broker_emulator.relay.stream.socket import StreamConnection
from broker_emulator.relay.tables import Provider, Stream
from broker_emulator.relay.triggers import routes as triggers
from broker_emulator.relay.upgrades import Upgraded

ENDPOINTS = (
    *actions.routes,  # routes are tried in order, so the busiest come first
    *messages.routes,
    *deliveries.routes,
    *inbox.routes,
    *search.routes,
    *conversations.routes,
    *spawning.routes,
    *releasing.routes,
    *agents.routes,
    *nodes.routes,
    *catalogue.routes,
    *triggers.routes,
    *channels.routes,
    *webhooks.routes,
    *observers.routes,
    *workspaces.routes,
)
SOCKETS = {"/v1/node/ws": NodeConnection, "/v1/ws": StreamConnection}

_RESTARTING = (1012, "service restart")


def routes(runtime: Runtime) -> list[BaseRoute]:
    return [
        *(Route(each.path, Served(runtime, RelayFace(), each), methods=[each.method]) for each in ENDPOINTS),
        *(WebSocketRoute(path, Upgraded(partial(connection, runtime))) for path, connection in SOCKETS.items()),
    ]


def sweep(tx: Tx) -> None:
    for domain in (simulated, providers, recovery, presence, mailbox, observers):
        domain.sweep(tx)


def excuse_silence(tx: Tx, seconds: float) -> None:
    providers.excuse_silence(tx, seconds)


def forget_sockets(tx: Tx, is_gone: Callable[[str], bool] = lambda _: True) -> None:
    """Close the sockets with such connection ids, and give up on them now: their process may be no more."""
    for stream in tx.all(Stream):
        if is_gone(stream.connection_id):
            tx.emit(Close(stream.connection_id, *_RESTARTING))
            tx.delete(Stream, connection_id=stream.connection_id)
    cut_off = []
    for provider in tx.all(Provider, simulation=None):
        if provider.connection_id is not None and is_gone(provider.connection_id):
            tx.emit(Close(provider.connection_id, *_RESTARTING))
            cut_off.append(tx.update(provider, connection_id=None))
    for provider in cut_off:  # only now, or the work of one would be moved to the next
        providers.disconnect(tx, provider)


def switch_profile(tx: Tx, name: str) -> None:
    """As a deployment would, it closes every socket. Work in flight is left to the new generation."""
    if name != tx.workspace.relay_profile:
        tx.workspace = tx.update(tx.workspace, relay_profile=name)
        recovery.set_deadlines(tx)
        forget_sockets(tx)
