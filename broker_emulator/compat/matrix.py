"""The rows and columns, and running each cell."""

import os
import shlex
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from broker_emulator.compat import fallbacks, stories
from broker_emulator.compat.trial import Broken, Column, Trial, trial
from broker_emulator.core.profile_names import PROFILE_NAMES
from broker_emulator.testing import Emulator
from relay_sdk.fleet import FleetError

_HERE = Path(__file__).parent
_ROLLOUTS = {"relay": ("engine-6.0", "engine-12"), "crewx": ("previous", "current")}


@dataclass(frozen=True)
class Row:
    client: str
    service: str
    story: Callable[[Trial, str], str | None]
    command: str


@dataclass
class Cell:
    client: str
    service: str
    server: str
    result: Literal["works", "fallback", "refused", "broken"]
    detail: str = ""
    seconds: float = 0
    output: list[str] = field(default_factory=list)
    """The end of what a broken client printed."""


def node_row(client: str, command: str) -> Row:
    return Row(client, "relay", stories.actions, command)


def bridge_row(client: str, command: str) -> Row:
    return Row(client, "crewx", stories.runs, command)


def our_rows() -> list[Row]:
    def python(*arguments: object) -> str:
        return shlex.join([sys.executable, "-P", *map(str, arguments)])

    node = "exec " + python("-m", "relay_sdk.cli", "node", "up", "--config", _HERE / "node.py")
    bridge = python("-m", "bridge")
    return [
        bridge_row(
            "Relay Lab Bridge", f'{bridge} enroll && {bridge} folder add "$CREWX_FOLDER" && exec {bridge} serve'
        ),
        bridge_row("Previous Bridge client", "exec " + python(_HERE / "previous_bridge.py")),
        node_row("Relay Lab node", node),
        Row("Relay Lab workers", "relay", stories.workers, node),
    ]


def columns(service: str) -> list[Column]:
    old, new = _ROLLOUTS[service]
    return [
        *(Column(service, name, name, name) for name in PROFILE_NAMES[service]),
        Column(service, old, new, f"upgrade {old} to {new}"),
        Column(service, new, old, f"rollback {new} to {old}"),
    ]


def _run_cell(emulator: Emulator, row: Row, column: Column, patience: float, interrupted: threading.Event) -> Cell:
    cell, started = Cell(row.client, row.service, column.title, "works"), time.monotonic()
    with trial(emulator, column, patience, interrupted) as each:
        try:
            if refusal := row.story(each, row.command):
                cell.result, cell.detail = "refused", refusal
            elif used := list(fallbacks.seen_in(each.workspace.journal.entries())):
                cell.result, cell.detail = "fallback", "; ".join(used)
        except (Broken, FleetError) as error:
            cell.result, cell.detail, cell.output = "broken", str(error), each.output()
    cell.seconds = round(time.monotonic() - started, 2)
    return cell


def run(rows: Sequence[Row], patience: float) -> list[Cell]:
    """A KeyboardInterrupt gets out only once every client has been stopped."""
    interrupted = threading.Event()
    with Emulator() as emulator, ThreadPoolExecutor(min((os.cpu_count() or 1) + 1, 8)) as pool:
        try:
            places = [(row, column) for row in rows for column in columns(row.service)]
            return list(pool.map(lambda place: _run_cell(emulator, place[0], place[1], patience, interrupted), places))
        finally:
            interrupted.set()
            pool.shutdown(cancel_futures=True)
