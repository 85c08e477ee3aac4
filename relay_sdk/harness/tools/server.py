"""Serves a toolbox with the MCP library, which takes about a second to import."""

from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from pydantic import ValidationError
from pydantic_core import from_json

from relay_sdk.harness.tools import Toolbox
from relay_sdk.wire.codec import dumps, explain
from relay_sdk.wire.version import VERSION


def _refused(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


async def serve(toolbox: Toolbox, stream: Any = None) -> None:
    """On standard input and output, or on `stream`, until that ends."""
    tools = {tool.__name__: (tool, tool.__annotations__["input"]) for tool in toolbox.tools}

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(name=name, description=tool.__doc__, input_schema=model.model_json_schema())
                for name, (tool, model) in tools.items()
            ]
        )

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        if call.name not in tools:
            return _refused(f"There is no tool {call.name[:100]!r}")
        tool, model = tools[call.name]
        try:
            text = dumps(await tool(model.model_validate(call.arguments or {}))).decode()
        except ValidationError as error:
            return _refused(explain(error))
        except toolbox.refusal as error:
            code = getattr(error, "code", "")
            return _refused(str(error) if code in str(error) else f"{code}: {error}")
        return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=from_json(text))

    server = Server(toolbox.name, version=VERSION, on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server(stream, stream) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
