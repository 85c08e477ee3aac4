"""`agent-relay mcp`."""

from relay_sdk.cli.console import Key, Url
from relay_sdk.cli.fleet import with_workspace


def serve(url: Url = None, key: Key = None) -> None:
    """Serve the workspace's tools to an MCP client, on standard input and output."""
    from relay_sdk.fleet.tools import fleet_tools
    from relay_sdk.harness.tools import server

    with_workspace(url, key, lambda workspace: server.serve(fleet_tools(workspace)))
