"""`install`, `login`, `logout` and `update`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from bridge.cli.common import AllowHttp, MachineName, Timeout, own_home
from relay_sdk.cli.console import AsJson, Exit, command_group, fail, print_json

app = command_group("")

Browser = Annotated[bool, typer.Option(help="Open the sign-in page. Its link is printed in any case.")]


@app.command()
def install(
    url: Annotated[str | None, typer.Option(envvar="CREWX_URL", help="[default: http://127.0.0.1:8787]")] = None,
    name: MachineName = None,
    workspace: Annotated[str | None, typer.Option(help="Its slug. Needed if you are in several.")] = None,
    folder: Annotated[Path | None, typer.Option(help="The folder that agents may work in.")] = None,
    agent_name: Annotated[str | None, typer.Option(help="[default: <machine>-agent]")] = None,
    adapter: Annotated[str | None, typer.Option(help="The first agent's. [default: the first that is usable]")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Leave the workspace that this machine is in.")] = False,
    service: Annotated[bool, typer.Option(help="Install the service.")] = True,
    browser: Browser = True,
    allow_http: AllowHttp = False,
    timeout: Timeout = 60,
) -> None:
    """Sign in, enroll, approve a folder, install the service and start a first agent. It is safe to run again."""
    from bridge.cli.talk import Terminal
    from bridge.installing import Answers, Installation
    from bridge.service.control import Service

    # The token in the environment is for the server in the environment, and is sent to no other.
    for_this_server = url is not None and url == os.environ.get("CREWX_URL")
    answers = Answers(
        url=url,
        name=name,
        workspace=workspace,
        folder=folder,
        agent_name=agent_name,
        adapter=adapter,
        user_token=(os.environ.get("CREWX_USER_TOKEN", "").strip() or None) if for_this_server else None,
        replace=replace,
        allow_http=allow_http,
        service=service,
    )
    home = own_home()
    if not Installation(home, answers, Terminal(browser), Service(home, timeout)).run():
        raise typer.Exit(Exit.NOT_RUNNING)


@app.command()
def login(browser: Browser = True) -> None:
    """Sign in again, to the server that this machine is enrolled with."""
    import asyncio

    from bridge import sign_in
    from bridge.cli.talk import Terminal
    from bridge.state import config

    home, terminal = own_home(), Terminal(browser)
    _, me = asyncio.run(sign_in.sign_in(home, config.read(home).enrolled().url, terminal.show_code))
    terminal.say(f"Signed in as {me.name}.")


@app.command()
def logout() -> None:
    """Sign out. The machine stays enrolled, and its agents go on."""
    import asyncio

    from bridge import sign_in

    if problem := asyncio.run(sign_in.sign_out(own_home())):
        fail(
            f"The token is gone from this machine, but the server could not be told to revoke it. {problem}",
            Exit.FAILED,
        )
    print("Signed out.")


@app.command()
def update(
    check: Annotated[bool, typer.Option("--check", help="Only say whether there is a later version.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    to: Annotated[str | None, typer.Option(help="This version, which may be an earlier one.")] = None,
    repair: Annotated[bool, typer.Option("--repair", help="Install and restart even if this is the version.")] = False,
    timeout: Timeout = 60,
    as_json: AsJson = False,
) -> None:
    """Update this installation from where it came from, and restart the service. Its agents come back."""
    from bridge.cli.talk import Terminal
    from bridge.updating import update as updating

    if as_json and not check:
        fail("--json goes with --check", Exit.USAGE)
    home, terminal, choice, current = own_home(), Terminal(), updating.choose(to), updating.CURRENT
    if as_json:
        versions = [str(each) for each in sorted(choice.offered)]
        print_json({"current": str(current), "target": str(choice.target), "versions": versions})
    elif choice.target == current and (check or not repair):
        print(f"{current} is installed, and there is nothing to update. --repair installs it again.")
    elif check:
        print(f"{current} is installed, and {choice.target} is available.")
    else:
        question = f"Replace {current} with {choice.target}, and restart the service and its agents?"
        if not yes and terminal.ask(f"{question} (y/n)", "n", "--yes").lower() not in ("y", "yes"):
            fail("Nothing was changed.", Exit.FAILED)
        updating.apply(home, choice, timeout, terminal.say)
        print(f"{choice.target} is installed.")
