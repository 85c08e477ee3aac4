"""`agent-relay node`: the node that this project defines."""

import os
import shlex
import signal
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Annotated

import typer

from relay_sdk.cli.console import AsJson, Exit, Key, Url, command_group, fail, note, print_json, print_table

app = command_group("Serve, check and stop the node that this project defines.")

Config = Annotated[Path | None, typer.Option("--config", help="The file that sets `node`. [default: agent-relay.py]")]
RunningConfig = Annotated[Path | None, typer.Option("--config", help="Only the node from this file.")]


def _refuse_bare_file(context: typer.Context) -> None:
    if context.args:
        fail(f"A config file is given as --config {shlex.quote(context.args[0])}", Exit.USAGE)


@app.command(context_settings={"allow_extra_args": True})
def up(
    context: typer.Context,
    config_file: Config = None,
    reload: Annotated[bool, typer.Option("--reload", help="Restart when a Python file changes.")] = False,
    name: Annotated[str | None, typer.Option(help="Enroll under this name in place of the definition's.")] = None,
    grace: Annotated[float, typer.Option(min=0, help="Seconds for running handlers to finish on stopping.")] = 30,
    log_file: Annotated[Path | None, typer.Option(help="Log to this file in place of the console.")] = None,
    log_level: Annotated[str | None, typer.Option(help="debug, info, warn or error.")] = None,
    log_json: Annotated[bool, typer.Option("--log-json", help="Log one JSON object a line.")] = False,
    url: Url = None,
    key: Key = None,
) -> None:
    """Serve the node until Ctrl-C. With no --log option it logs only warnings; with any, from info up."""
    import asyncio

    import uvloop

    from relay_sdk.cli import config, logs, runs, serve
    from relay_sdk.fleet import Connection, ServeOptions

    _refuse_bare_file(context)
    level = log_level and log_level.lower().replace("warning", "warn")
    if level is not None and level not in logs.LEVELS:
        fail(f"--log-level is one of {', '.join(logs.LEVELS)}, not {log_level!r}", Exit.USAGE)
    path, connection = config.locate(config_file), Connection(url, key)
    with runs.claim(path, config.project_root(), connection.resolve().url, name) as run:
        options = ServeOptions(name=name, grace_seconds=grace)
        job = serve.Job(run, connection, options, logs.LogOptions(log_file, level, log_json))
        if reload:
            from relay_sdk.cli.reload import Supervisor

            raise typer.Exit(asyncio.run(Supervisor(job).run()))
        uvloop.run(serve.serve_until_signalled(job, config.load(path)))


def _eventually(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return met


@app.command()
def down(
    config_file: RunningConfig = None,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait for it to stop.")] = 35,
    force: Annotated[bool, typer.Option("--force", help="Kill it if it has not stopped by then.")] = False,
) -> None:
    """Stop this project's nodes, letting running handlers finish. Exits 4 if one is still running at the timeout."""
    from relay_sdk.cli import config, runs

    running = runs.alive(config_file, config.project_root())
    if not running:
        print("Not running")
        return
    steps = [(signal.SIGTERM, timeout), (signal.SIGKILL, 5)]
    for number, seconds in steps if force else steps[:1]:
        for run in filter(runs.Run.is_alive, running):
            with suppress(ProcessLookupError):
                os.kill(run.pid, number)
        if _eventually(lambda: not any(run.is_alive() for run in running), seconds):
            print("Stopped", ", ".join(run.node or run.config.name for run in running))
            return
    fail(f"Still running after {timeout:g} s. It is finishing its work; --force kills it.", Exit.TIMED_OUT)


@app.command()
def status(
    config_file: RunningConfig = None,
    wait_for: Annotated[float, typer.Option(min=0, help="Seconds to wait for it to connect.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Show this project's running nodes. Exits 3 unless there is one and all are connected."""
    from relay_sdk.cli import config, runs

    project = config.project_root()
    running: list[runs.Run] = []

    def connected() -> bool:
        running[:] = runs.alive(config_file, project)
        return bool(running) and all(run.status == "connected" for run in running)

    healthy = _eventually(connected, wait_for)
    rows = [
        {
            "node": run.node,
            "status": run.status,
            "pid": run.pid,
            "url": run.url,
            "config": str(run.config),
        }
        for run in running
    ]
    if as_json:
        print_json({"running": bool(running), "nodes": rows})
    elif rows:
        print_table(["NODE", "STATUS", "PID", "BROKER", "CONFIG"], ([*row.values()] for row in rows))
    else:
        print("Not running")
    if not healthy:
        raise typer.Exit(Exit.NOT_RUNNING)


@app.command(context_settings={"allow_extra_args": True})
def check(context: typer.Context, config_file: Config = None, as_json: AsJson = False) -> None:
    """Load the config file and show what it defines, without connecting. Exits 2 if it is broken."""
    from relay_sdk.cli import config

    _refuse_bare_file(context)
    with redirect_stdout(sys.stderr):  # what the file prints is not part of the report
        node = config.load(config.locate(config_file))
    capabilities = [
        {"name": name, "description": action.description, "input_schema": node.mask_json(action.input_schema)}
        for name, action in node.capabilities.items()
    ]
    triggers = [
        {"action": t.action, "channel": t.channel, "pattern": t.pattern, "mention": t.mention} for t in node.triggers
    ]
    if as_json:
        about = {"name": node.name, "tags": node.tags, "repo_keys": node.repo_keys, "warnings": node.warnings}
        print_json(about | {"capabilities": capabilities, "triggers": triggers})
        return
    print(
        f"{node.name} is valid." + (f" Repositories: {', '.join(node.repo_keys)}" if node.repo_keys else ""), end="\n\n"
    )
    print_table(
        ["CAPABILITY", "REQUIRED INPUT", "DESCRIPTION"],
        ([name, ", ".join(action.required_fields), action.description] for name, action in node.capabilities.items()),
    )
    if triggers:
        print()
        print_table(
            ["TRIGGER FOR", "CHANNEL", "PATTERN", "MENTION"],
            (
                [t.action, t.channel and f"#{t.channel}", t.pattern, "required" if t.mention else None]
                for t in node.triggers
            ),
        )
    for warning in node.warnings:
        note(f"warning: {warning}")


@app.command()
def harnesses(
    everything: Annotated[bool, typer.Option("--all", help="Also those that are not installed.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the coding agents that a node on this machine could spawn."""
    from dataclasses import asdict

    from relay_sdk.harness import HARNESSES
    from relay_sdk.harness.probes import probe_each

    rows = [
        {"name": name, "title": HARNESSES[name].title, **asdict(found)}
        for name, found in probe_each().items()
        if everything or found.available
    ]
    if as_json:
        print_json({"harnesses": rows})
        return
    words = {True: "yes", False: "no", None: "unknown"}
    print_table(
        ["NAME", "TITLE", "VERSION", "SIGNED IN", "PROBLEM"],
        (
            [r["name"], r["title"], r["version"], words[r["signed_in"]] if r["available"] else None, r["problem"]]
            for r in rows
        ),
    )
