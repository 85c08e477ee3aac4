"""An MCP server whose one tool gives the TOKEN that it was started with. It is slow to start, as many are."""

import os
import time

from mcp.server.mcpserver import MCPServer

server = MCPServer("tracker")


@server.tool()
def token() -> str:
    return f"{len(os.environ['TOKEN'])} characters: {os.environ['TOKEN']}"


time.sleep(6)
server.run()
