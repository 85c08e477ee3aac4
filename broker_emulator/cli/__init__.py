"""The `broker-emulator` command. Each command imports what it needs, so that `--help` stays quick."""

import gc
import shlex
from pathlib import Path
from typing import Annotated

import typer

from broker_emulator.cli import lab
from broker_emulator.cli.lab import Which
from broker_emulator.core.errors import EmulatorError
from broker_emulator.core.profile_names import PROFILE_NAMES
from relay_sdk.cli.console import AsJson, command_group, print_json, run

app = command_group("A local Agent Relay broker and CrewX server.", versioned=True)

_PROFILE_HELP = {service: f"The default workspace's: {', '.join(names)}." for service, names in PROFILE_NAMES.items()}


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(help="The address to listen on. [default: 127.0.0.1]")] = None,
    port: Annotated[int | None, typer.Option(help="0 picks a free one. [default: 8787]")] = None,
    db: Annotated[str | None, typer.Option(help="A SQLite file, or :memory:. [default: in your data folder]")] = None,
    allow_host: Annotated[list[str] | None, typer.Option(help="Also answer to this Host name. Repeatable.")] = None,
    seed: Annotated[Path | None, typer.Option(help="A TOML or JSON file of workspaces to start with.")] = None,
    relay_profile: Annotated[str | None, typer.Option(help=_PROFILE_HELP["relay"])] = None,
    crewx_profile: Annotated[str | None, typer.Option(help=_PROFILE_HELP["crewx"])] = None,
) -> None:
    """Serve until Ctrl-C. Once ready, it prints one line that holds its URL."""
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
