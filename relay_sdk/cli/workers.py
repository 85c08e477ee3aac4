"""The commands of `agent-relay fleet` that start, list and stop workers."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from relay_sdk.cli.console import AsJson, Exit, Key, Url, command_group, fail, note, print_json, print_table, printable
from relay_sdk.cli.fleet import with_workspace

if TYPE_CHECKING:
    from relay_sdk.fleet import UnverifiedSpawn, Worker, Workspace

app = command_group("")

Timeout = Annotated[float, typer.Option("--timeout", min=0, help="Seconds to wait for the worker to be ready.")]
Text = Annotated[str | None, typer.Option(help="Kept in the agent's metadata.")]


def _report(
    url: str | None, key: str | None, as_json: bool, ask: Callable[["Workspace"], Awaitable["Worker | UnverifiedSpawn"]]
) -> None:
    from relay_sdk.fleet import SpawnFailed, SpawnUnconfirmed, Worker

    try:
        result = with_workspace(url, key, ask)
    except (SpawnFailed, SpawnUnconfirmed) as error:
        failed = isinstance(error, SpawnFailed)
        cause = error.cause if isinstance(error, SpawnFailed) else error.code
        if as_json:
            about = {"cause": cause, "error": error.detail, "invocation_id": error.invocation_id}
            print_json({"ready": False, "readiness": "failed" if failed else "unconfirmed", **about})
        fail(f"{error.code}: {error}", Exit.FAILED if failed else Exit.TIMED_OUT)
    if as_json:
        print_json(result.model_dump())
    elif isinstance(result, Worker):
        how = ", ".join(filter(None, [result.persona, result.harness, result.model, result.permission]))
        print(printable(f"{result.name} is ready" + (f" on {result.node} ({how})" if result.node else "")))
        for warning in result.warnings:
            note(f"warning: {warning}")
    else:
        check = f"agent-relay fleet spawn-status {result.invocation_id}"
        print(printable(f"Unverified: the spawn was placed, which does not show that it started. To find out: {check}"))


@app.command()
def spawn(
    name: Annotated[str, typer.Option(help="The worker's name.")],
    harness: Annotated[str | None, typer.Argument(help="Such as claude, codex or scripted.")] = None,
    persona: Annotated[
        str | None, typer.Option(help="In place of a harness: an id, or a JSON path on the node.")
    ] = None,
    inputs: Annotated[list[str] | None, typer.Option("--input", help="NAME=VALUE, for the persona.")] = None,
    task: Annotated[str | None, typer.Option(help="Its first message. The answer goes to its first channel.")] = None,
    node: Annotated[str | None, typer.Option("--node", "--target-node", help="Start it on this node.")] = None,
    repo: Annotated[str | None, typer.Option(help="owner/name: work in a node's checkout of this.")] = None,
    cwd: Annotated[str | None, typer.Option(help="A folder inside the one that the node allows.")] = None,
    channels: Annotated[list[str] | None, typer.Option("--channel", help="Join this. [default: general]")] = None,
    model: Annotated[str | None, typer.Option(help="[default: the node's choice]")] = None,
    permission: Annotated[str | None, typer.Option(help="read_only, standard or full_access, if allowed.")] = None,
    session_ref: Annotated[str | None, typer.Option(help="The conversation to resume, if allowed.")] = None,
    organization: Text = None,
    project: Text = None,
    workstream: Text = None,
    role: Text = None,
    objective: Text = None,
    confirm: Annotated[bool, typer.Option(help="Wait until the worker is ready.")] = True,
    timeout: Timeout = 140,
    as_json: AsJson = False,
    url: Url = None,
    key: Key = None,
) -> None:
    """Start a worker. Exits 1 if that fails, and 4 if it is not known whether the worker came up."""
    if not all("=" in pair for pair in inputs or ()):
        fail("--input takes NAME=VALUE", Exit.USAGE)
    about = {"organization": organization, "project": project, "workstream": workstream, "role": role}
    options: Any = {
        "persona": persona,
        "inputs": dict(pair.split("=", 1) for pair in inputs) if inputs else None,
        "task": task,
        "node": node,
        "repo": repo,
        "cwd": cwd,
        "channels": channels or None,
        "model": model,
        "permission": permission,
        "session_ref": session_ref,
        "metadata": {what: text for what, text in (about | {"objective": objective}).items() if text},
        "timeout": timeout,
    }
    _report(url, key, as_json, lambda workspace: workspace.spawn(harness, name=name, verify_ready=confirm, **options))


@app.command()
def spawn_status(
    invocation_id: str, timeout: Timeout = 140, as_json: AsJson = False, url: Url = None, key: Key = None
) -> None:
    """Find out how an unconfirmed or unverified spawn ended. It exits as `spawn` does."""
    _report(url, key, as_json, lambda workspace: workspace.confirm_spawn(invocation_id, timeout=timeout))


@app.command()
def release(
    name: str,
    reason: Annotated[str | None, typer.Option(help="Kept with the release.")] = None,
    delete_agent: Annotated[bool, typer.Option("--delete-agent", help="Also take it off the roster.")] = False,
    as_json: AsJson = False,
    url: Url = None,
    key: Key = None,
) -> None:
    """Stop a worker, and all that it started."""
    with_workspace(url, key, lambda workspace: workspace.release(name, reason=reason, delete_agent=delete_agent))
    if as_json:
        print_json({"released": True, "name": name})
    else:
        print(printable(f"Released {name}"))


@app.command()
def agents(
    node: Annotated[str | None, typer.Option(help="Only this node's.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Also people, and agents that no node hosts.")] = False,
    as_json: AsJson = False,
    url: Url = None,
    key: Key = None,
) -> None:
    """List the workers that nodes host."""
    found = with_workspace(url, key, lambda workspace: workspace.agents())
    shown = [agent for agent in found if (agent.node == node if node else everything or agent.node)]
    shown.sort(key=lambda agent: (agent.node is None, agent.node or "", agent.name))
    if as_json:
        print_json({"agents": [agent.model_dump() for agent in shown]})
    elif shown:
        print_table(
            ["NAME", "NODE", "STATUS", "HARNESS", "PERSONA", "LAST SEEN"],
            (
                [each.name, each.node, each.status, *map(each.hosting.get, ("harness", "persona")), each.last_seen]
                for each in shown
            ),
        )
    else:
        note("No workers. `agent-relay fleet spawn` starts one.")
