"""An MCP server whose one tool gives the TOKEN that it was started with."""

import os

from mcp.server.mcpserver import MCPServer

server = MCPServer("tracker")


@server.tool()
def token() -> str:
    return f"{len(os.environ['TOKEN'])} characters: {os.environ['TOKEN']}"


server.run()
