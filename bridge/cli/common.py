"""What the commands share."""

import os
from typing import TYPE_CHECKING

from relay_sdk.cli.console import Exit, fail

if TYPE_CHECKING:
    from bridge.state.home import Home


def own_home() -> "Home":
    from bridge.state.home import Home

    if os.geteuid() == 0 and os.environ.get("CREWX_BRIDGE_ALLOW_ROOT") != "1":
        remedy = "Use an ordinary account. In a disposable container, set CREWX_BRIDGE_ALLOW_ROOT=1."
        fail(f"Bridge does not run as root, since its agents would too. {remedy}", Exit.USAGE)
    return Home.locate()
