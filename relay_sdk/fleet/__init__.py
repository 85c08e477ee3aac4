"""Define and serve a fleet node, and call the nodes of a workspace."""

from relay_sdk.fleet.actions import Action, action
from relay_sdk.fleet.connection import Connection
from relay_sdk.fleet.context import Context, NodeInfo
from relay_sdk.fleet.definition import NodeDefinition, define_node
from relay_sdk.fleet.errors import (
    ActionError,
    BrokerError,
    BrokerUnreachable,
    ConfigurationError,
    DefinitionError,
    FleetError,
    InvocationFailed,
    InvocationTimeout,
    SpawnFailed,
    SpawnUnconfirmed,
)
from relay_sdk.fleet.options import ServeOptions
from relay_sdk.fleet.serving import RunningNode, serve_node, start_serve_node
from relay_sdk.fleet.spawning.actions import define_persona_spawn_node, persona_spawn, spawn
from relay_sdk.fleet.triggers import MessageTrigger, on_message
from relay_sdk.fleet.workspace import Workspace
from relay_sdk.harness import McpCommand, McpUrl, acp_command
from relay_sdk.wire.objects import Agent, Invocation, Message, Node, Trigger, UnverifiedSpawn, Worker

__all__ = [
    "Action",
    "ActionError",
    "Agent",
    "BrokerError",
    "BrokerUnreachable",
    "ConfigurationError",
    "Connection",
    "Context",
    "DefinitionError",
    "FleetError",
    "Invocation",
    "InvocationFailed",
    "InvocationTimeout",
    "McpCommand",
    "McpUrl",
    "Message",
    "MessageTrigger",
    "Node",
    "NodeDefinition",
    "NodeInfo",
    "RunningNode",
    "ServeOptions",
    "SpawnFailed",
    "SpawnUnconfirmed",
    "Trigger",
    "UnverifiedSpawn",
    "Worker",
    "Workspace",
    "acp_command",
    "action",
    "define_node",
    "define_persona_spawn_node",
    "on_message",
    "persona_spawn",
    "serve_node",
    "spawn",
    "start_serve_node",
]
