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
)
from relay_sdk.fleet.options import ServeOptions
from relay_sdk.fleet.serving import RunningNode, serve_node, start_serve_node
from relay_sdk.fleet.triggers import MessageTrigger, on_message
from relay_sdk.fleet.workspace import Workspace
from relay_sdk.wire.objects import Invocation, Message, Node, Trigger

__all__ = [
    "Action",
    "ActionError",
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
    "Message",
    "MessageTrigger",
    "Node",
    "NodeDefinition",
    "NodeInfo",
    "RunningNode",
    "ServeOptions",
    "Trigger",
    "Workspace",
    "action",
    "define_node",
    "on_message",
    "serve_node",
    "start_serve_node",
]
