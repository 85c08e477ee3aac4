"""An update. Once the files have been replaced, all that needs the new code is done by a new process."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from bridge.errors import BridgeError
from bridge.service.control import Service
from bridge.state import daemon
from bridge.state.home import Home
from bridge.updating import source, tools
from relay_sdk.wire.version import VERSION

CURRENT = Version(VERSION)


@dataclass(frozen=True)
class Choice:
    target: Version
    offered: dict[Version, str]


def choose(wanted: str | None) -> Choice:
    """By default the latest that is not a pre-release, and never an earlier one."""
    offered = source.versions()
    try:
        target = Version(wanted) if wanted else max([CURRENT, *(each for each in offered if not each.is_prerelease)])
    except InvalidVersion:
        target = None
    if target is None or (wanted and target not in offered):
        raise BridgeError(f"There is no version {wanted!r}. There is {', '.join(map(str, sorted(offered))) or 'none'}.")
    return Choice(target, offered)


def _bridge(*arguments: str, capture: bool = False) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-P", "-m", "bridge", *arguments]
    sys.stdout.flush()
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=capture, text=True, check=False)


def _is_installed(version: Version) -> bool:
    done = _bridge("--version", capture=True)
    return done.returncode == 0 and Version(done.stdout.split()[-1]) == version


def apply(home: Home, choice: Choice, seconds: float, say: Callable[[str], None]) -> None:
    """Raises BridgeError, which says what is running now and how to go on."""
    target, service = choice.target, Service(home)
    if target not in choice.offered:
        raise BridgeError(
            f"Version {target} is no longer at its source, so it cannot be installed again. Name one with --to."
        )
    tool, has_service = tools.own_tool(same_version=target == CURRENT), service.installed
    undoing, earlier = tools.own_tool(same_version=True), choice.offered.get(CURRENT)

    def serves() -> bool:
        steps = (("service", "install"), *[("service", "restart")] * (target == CURRENT))
        return not has_service or all(_bridge(*step, "--timeout", str(seconds)).returncode == 0 for step in steps)

    say(f"Installing {target} with {tool.name}. If this is cut off, run: {undoing.by_hand(choice.offered[target])}")
    installed = tool.install(choice.offered[target])
    if not installed and _is_installed(CURRENT):
        raise BridgeError(
            f"{tool.name} could not install {target}. {CURRENT} is still installed, and was not restarted."
        )
    if installed and _is_installed(target) and serves():
        for report in (["status"], ["doctor"], ["runs", "--all"]):
            _bridge(*report)
        if not has_service and (running := daemon.running(home)):
            raise BridgeError(f"{target} is installed, but process {running.pid} still runs the old code. Restart it.")
        return
    if earlier is not None and target != CURRENT:
        say(f"{target} does not work here. Going back to {CURRENT}.")
        if undoing.install(earlier) and _is_installed(CURRENT) and serves():
            raise BridgeError(
                f"The update to {target} failed. {CURRENT} is installed{' and running' * has_service} again."
            )
    repair = undoing.by_hand(earlier or choice.offered[target])
    raise BridgeError(f"The update to {target} failed. To repair it: {repair} && crewx-bridge service install")
