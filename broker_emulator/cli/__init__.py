"""The `broker-emulator` command. Each command imports what it needs, so that `--help` stays quick."""

import gc
import os
import shlex
import signal
from pathlib import Path
from typing import Annotated

import typer

from broker_emulator.cli import lab
from broker_emulator.cli.lab import Which
from broker_emulator.core.errors import EmulatorError
from broker_emulator.core.profile_names import PROFILE_NAMES
from relay_sdk.cli.console import AsJson, Exit, command_group, fail, note, print_json, run

app = command_group("A local Agent Relay broker and CrewX server.", versioned=True)

_ROW = "NAME=COMMAND"
_PROFILE_HELP = {service: f"The default workspace's: {', '.join(names)}." for service, names in PROFILE_NAMES.items()}


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(help="The address to listen on. [default: 127.0.0.1]")] = None,
    port: Annotated[int | None, typer.Option(help="0 picks a free one. [default: 8787]")] = None,
    db: Annotated[str | None, typer.Option(help="A file, :memory: or a postgresql:// URL. [default: a file]")] = None,
    allow_host: Annotated[list[str] | None, typer.Option(help="Also answer to this Host name. Repeatable.")] = None,
    seed: Annotated[Path | None, typer.Option(help="A TOML or JSON file of workspaces to start with.")] = None,
    relay_profile: Annotated[str | None, typer.Option(help=_PROFILE_HELP["relay"])] = None,
    crewx_profile: Annotated[str | None, typer.Option(help=_PROFILE_HELP["crewx"])] = None,
) -> None:
    """Serve until Ctrl-C. Once ready, it prints one line that holds its URL."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # PID 1 ignores a signal that it has no handler for
    gc.disable()  # the imports make no garbage, and collecting is a fifth of their time
    from broker_emulator.cli import serving
    from broker_emulator.settings import read_settings

    profiles = {"relay_profile": relay_profile, "crewx_profile": crewx_profile}
    serving.serve(read_settings(host=host, port=port, db=db, allow_hosts=allow_host, seed=seed, **profiles))


@app.command()
def demo(
    check: Annotated[bool, typer.Option("--check", help="Play the story, verify it and exit.")] = False,
    port: Annotated[int | None, typer.Option(help="[default: 8787, or a free one if that is taken]")] = None,
) -> None:
    """Start an emulator, a node and a Bridge, put them to work, and keep serving. Nothing is kept afterwards."""
    from broker_emulator.cli import story

    story.run(check=check, port=port)


@app.command()
def compat(
    node: Annotated[
        list[str] | None, typer.Option(metavar=_ROW, help="A row for a node that offers compat:work.")
    ] = None,
    bridge: Annotated[list[str] | None, typer.Option(metavar=_ROW, help="A row for a Bridge client.")] = None,
    only: Annotated[bool, typer.Option("--only", help="Leave out Relay Lab's own rows.")] = False,
    timeout: Annotated[float, typer.Option(min=0.1, max=3600, help="Seconds that a client has for each step.")] = 30,
    junit: Annotated[
        typer.FileBinaryWrite | None, typer.Option(metavar="FILE", help="Also write JUnit XML.", lazy=False)
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run real clients against each server generation, an upgrade and a rollback. Exits 1 if any is broken."""
    from dataclasses import asdict

    from broker_emulator.compat import matrix, report

    rows = [] if only else matrix.our_rows()
    rows += [matrix.node_row(*each) for each in lab.pairs("--node", node, _ROW).items()]
    rows += [matrix.bridge_row(*each) for each in lab.pairs("--bridge", bridge, _ROW).items()]
    if not rows or len({(row.client, row.service) for row in rows}) < len(rows):
        fail("Give at least one --node or --bridge, each with a name of its own", Exit.USAGE)
    note("Trying each client on each generation of its server...")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    cells = matrix.run(rows, timeout)
    if junit is not None:
        junit.write(report.junit(cells))
    if as_json:
        print_json({"cells": [*map(asdict, cells)]})
    else:
        report.print_tables(cells)
    if any(cell.result == "broken" for cell in cells):
        raise SystemExit(Exit.FAILED)


@app.command()
def env(url: Which = None, as_json: AsJson = False) -> None:
    """Print the variables that point clients at the running emulator: eval "$(broker-emulator env)"."""
    from broker_emulator.cli.running import find_running
    from broker_emulator.testing.variables import client_variables

    with find_running(url) as (emulator, _):
        variables = client_variables(emulator.url, emulator.api_key)
    variables |= {"CREWX_URL": emulator.url, "CREWX_WORKSPACE": emulator.slug, "CREWX_USER_TOKEN": emulator.user_token}
    if as_json:
        print_json(variables)
    else:
        print("\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))


@app.command()
def enrollment_code(url: Which = None, as_json: AsJson = False) -> None:
    """Print a one-time code with which `crewx-bridge enroll` joins the default workspace."""
    from broker_emulator.cli.running import find_running
    from broker_emulator.testing.crewx import CrewX

    with find_running(url) as (emulator, control):
        minted = CrewX(control, emulator.slug, emulator.user_token).call("POST", "/enrollment-codes")
    if as_json:
        print_json(minted | {"url": emulator.url})
    else:
        print(minted["code"])


@app.command()
def approve(code: str, url: Which = None) -> None:
    """Approve the sign-in that shows this code, as the default workspace's administrator."""
    from broker_emulator.cli.running import find_running
    from broker_emulator.testing.crewx import CrewX

    with find_running(url) as (emulator, control):
        CrewX(control, emulator.slug, emulator.user_token).approve(code)
    print("Approved.")


app.add_typer(lab.app)


def main() -> None:
    run(app, "broker-emulator", also=EmulatorError)
