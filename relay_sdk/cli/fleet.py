"""`agent-relay fleet`: the workspace's nodes, seen from outside."""

import json
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from relay_sdk.cli.console import AsJson, Exit, Key, Url, command_group, fail, note, print_json, print_table, printable

if TYPE_CHECKING:
    from relay_sdk.fleet import Invocation, Node, Workspace

T = TypeVar("T")

app = command_group("Look at and call the nodes of a workspace.")


def with_workspace(url: str | None, key: str | None, use: Callable[["Workspace"], Awaitable[T]]) -> T:
    import asyncio

    from relay_sdk.fleet import Connection, Workspace

    async def main() -> T:
        async with Workspace(Connection(url, key)) as workspace:
            return await use(workspace)

    return asyncio.run(main())


def _state(node: "Node") -> str:
    return node.status if node.handlers_live or not node.live else "taking no work"


def _as_json(node: "Node") -> dict[str, Any]:
    return node.model_dump() | {"repo_keys": node.repo_keys}


@app.command()
def nodes(
    capability: Annotated[str | None, typer.Option(help="Only nodes that offer this.")] = None,
    name: Annotated[str | None, typer.Option(help="Only the node of this name.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Also those that are offline or take no work.")] = False,
    as_json: AsJson = False,
    url: Url = None,
    key: Key = None,
) -> None:
    """List the nodes that can take work."""
    found = with_workspace(url, key, lambda workspace: workspace.nodes(capability=capability, name=name))
    shown = sorted(
        (node for node in found if everything or node.handlers_live), key=lambda node: not node.handlers_live
    )
    if as_json:
        print_json({"nodes": [_as_json(node) for node in shown]})
    elif shown:
        print_table(
            ["NAME", "STATUS", "CAPABILITIES", "REPOSITORIES", "AGENTS", "VERSION"],
            (
                [
                    node.name,
                    _state(node),
                    ", ".join(offered.name for offered in node.capabilities),
                    ", ".join(node.repo_keys),
                    f"{node.active_agents}/{node.max_agents}" if node.max_agents else node.active_agents,
                    node.version,
                ]
                for node in shown
            ),
        )
    elif not found:
        note("No such node." if capability or name else "No nodes yet. `agent-relay node up` starts one.")
    if hidden := len(found) - len(shown):
        note(f"Not shown: {hidden} offline or taking no work. --all lists them.")


@app.command()
def status(
    node: Annotated[str | None, typer.Argument(help="Only this node.")] = None,
    as_json: AsJson = False,
    url: Url = None,
    key: Key = None,
) -> None:
    """Show the health of each node and capability. Exits 3 unless some are listed and all of them can run."""
    found = with_workspace(url, key, lambda workspace: workspace.nodes(name=node))
    # A node that was stopped cleanly has no providers left, and is nobody's problem.
    expected = [each for each in found if node is not None or each.providers != []]
    health = [
        {
            "node": each.name,
            "capability": offered.name,
            "provider": next((p.name for p in each.providers or [] if offered.name in p.capabilities), None),
            "healthy": each.can_run(offered.name),
            "node_status": _state(each),
            "last_heartbeat_at": each.last_heartbeat_at,
        }
        for each in expected
        for offered in each.capabilities
    ]
    healthy = bool(health) and all(row["healthy"] for row in health)
    if as_json:
        print_json({"healthy": healthy, "capabilities": health, "nodes": [_as_json(each) for each in found]})
    elif health:
        print_table(
            ["NODE", "CAPABILITY", "PROVIDER", "HEALTH", "NODE STATUS", "LAST HEARTBEAT"],
            ([*(row | {"healthy": "ok" if row["healthy"] else "down"}).values()] for row in health),
        )
    else:
        note(f"No node is named {node!r}." if node and not found else "No node is running.")
    if not healthy:
        raise typer.Exit(Exit.NOT_RUNNING)


def _read_input(text: str) -> dict[str, Any]:
    source = "The input"
    try:
        data: str | bytes = text
        if text == "-":
            data = sys.stdin.buffer.read()
        elif text.startswith("@"):
            source, data = text[1:], Path(text[1:]).expanduser().read_bytes()
        value = json.loads(data)
    except OSError as error:
        fail(f"Cannot read {source}: {error.strerror}", Exit.USAGE)
    except (ValueError, RecursionError) as error:
        fail(f"""{source} is not JSON: {error}. It should look like '{{"suite": "unit"}}'.""", Exit.USAGE)
    if not isinstance(value, dict):
        fail(f"""{source} must be a JSON object, such as '{{"suite": "unit"}}'""", Exit.USAGE)
    return value


@app.command()
def invoke(
    action: str,
    input: Annotated[str, typer.Argument(help="A JSON object, @FILE, or - for standard input.")] = "{}",
    node: Annotated[str | None, typer.Option(help="Run it on this node.")] = None,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait for the result.")] = 60,
    wait: Annotated[bool, typer.Option(help="Wait for the result.")] = True,
    idempotency_key: Annotated[str | None, typer.Option(help="Run it once, however often this key is sent.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole invocation.")] = False,
    url: Url = None,
    key: Key = None,
) -> None:
    """Run an action and print its output. Exits 1 if it fails, and 4 if it is still running at the timeout."""
    value = _read_input(input)
    options: Any = {"node": node, "timeout": timeout, "wait": wait, "idempotency_key": idempotency_key}
    call = partial(with_workspace, url, key, lambda workspace: workspace.invoke(action, value, **options))
    _print_outcome(call, as_json=as_json, finished=wait)


@app.command()
def result(
    action: str,
    invocation_id: str,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait for the result.")] = 60,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole invocation.")] = False,
    url: Url = None,
    key: Key = None,
) -> None:
    """Wait for an invocation that `invoke` left running, and print its output. It exits as `invoke` does."""
    from relay_sdk.fleet import Invocation

    async def wait(workspace: "Workspace") -> Invocation:
        known = Invocation(invocation_id=invocation_id, action_name=action, status="pending")
        return await workspace.wait(known, timeout=max(timeout, 1))

    _print_outcome(lambda: with_workspace(url, key, wait), as_json=as_json, finished=True)


def _print_outcome(call: Callable[[], "Invocation"], *, as_json: bool, finished: bool) -> None:
    from relay_sdk.fleet import InvocationFailed, InvocationTimeout

    try:
        invocation = call()
    except (InvocationFailed, InvocationTimeout) as error:
        if as_json:
            print_json(error.invocation.model_dump())
        raise
    if as_json or finished:
        print_json(invocation.model_dump() if as_json else invocation.output)
    else:
        print(invocation.invocation_id, invocation.status)


@app.command()
def post(
    channel: Annotated[
        str, typer.Argument(help="With or without its #, which a shell needs quoted. @NAME sends a DM.")
    ],
    text: str,
    create: Annotated[bool, typer.Option("--create", help="Make the channel if there is none.")] = False,
    as_json: AsJson = False,
    url: Url = None,
    key: Key = None,
) -> None:
    """Post a message."""
    from relay_sdk.fleet import BrokerError

    try:
        message = with_workspace(url, key, lambda workspace: workspace.post(channel, text, create=create))
    except BrokerError as error:
        if error.code == "channel_not_found":
            fail(f"{error}. --create makes it.", Exit.FAILED)
        raise
    if as_json:
        print_json(message.model_dump())
    else:
        print(f"Posted {message.id} to {f'#{message.channel_name}' if message.channel_name else channel}")


@app.command()
def messages(
    channel: Annotated[str, typer.Argument(help="A channel, or @NAME for your DM with that agent.")],
    limit: Annotated[int, typer.Option(min=1, max=100)] = 20,
    as_json: AsJson = False,
    url: Url = None,
    key: Key = None,
) -> None:
    """Show the latest messages, oldest first."""
    found = with_workspace(url, key, lambda workspace: workspace.messages(channel, limit=limit))
    if as_json:
        print_json({"messages": [message.model_dump() for message in found]})
    elif found:
        print(printable("\n".join(f"{each.agent_name}: {each.text}".replace("\n", "\n    ") for each in found)))
    else:
        note("No messages yet.")


@app.command()
def triggers(as_json: AsJson = False, url: Url = None, key: Key = None) -> None:
    """List the workspace's triggers."""
    found = with_workspace(url, key, lambda workspace: workspace.triggers())
    if as_json:
        print_json({"triggers": [trigger.model_dump() for trigger in found]})
    elif found:
        print_table(
            ["ID", "ACTION", "CHANNEL", "PATTERN", "MENTION", "STATE", "LAST FIRED"],
            (
                [
                    trigger.id,
                    trigger.action_name,
                    trigger.channel and f"#{trigger.channel}",
                    trigger.pattern,
                    "required" if trigger.mention else None,
                    "enabled" if trigger.enabled else "disabled",
                    trigger.last_triggered_at,
                ]
                for trigger in found
            ),
        )
    else:
        note("No triggers. A node declares them with on_message(...).")


@app.command()
def remove_provider(node: str, provider: str, url: Url = None, key: Key = None) -> None:
    """Take a dead process's capabilities off its node. `fleet status` lists the providers."""
    with_workspace(url, key, lambda workspace: workspace.remove_provider(node, provider))
    print(f"Removed {provider} from {node}")
