"""What the commands share."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from relay_sdk.cli.console import Exit, fail

if TYPE_CHECKING:
    from bridge.state.home import Home

MachineName = Annotated[str | None, typer.Option(help="What the server calls this machine. [default: its host name]")]
AllowHttp = Annotated[bool, typer.Option("--allow-http", help="Allow plain HTTP beyond loopback.")]
Timeout = Annotated[float, typer.Option(min=0, help="Seconds to wait for the service's heartbeat.")]


def own_home() -> "Home":
    from bridge.state.home import Home

    if os.geteuid() == 0 and os.environ.get("CREWX_BRIDGE_ALLOW_ROOT") != "1":
        remedy = "Use an ordinary account. In a disposable container, set CREWX_BRIDGE_ALLOW_ROOT=1."
        fail(f"Bridge does not run as root, since its agents would too. {remedy}", Exit.USAGE)
    return Home.locate()
