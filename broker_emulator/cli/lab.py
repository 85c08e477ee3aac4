"""The commands that work on one workspace of a running emulator."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from broker_emulator.core.profile_names import PROFILE_NAMES
from relay_sdk.cli.console import AsJson, Exit, command_group, fail, print_json, print_table, printable

if TYPE_CHECKING:
    from broker_emulator.testing.lab import Lab

app = command_group("")
fault = command_group("Make requests and frames fail.")
clock = command_group("Show or advance the workspace's time.")
snapshot = command_group("Save the workspace's data to a file, or load it from one.")
for _name, _group in (("fault", fault), ("clock", clock), ("snapshot", snapshot)):
    app.add_typer(_group, name=_name)

Which = Annotated[str | None, typer.Option("--url", help="Which emulator. [default: the one started last]")]
Where = Annotated[str | None, typer.Option("--workspace", help="Its id or slug. [default: the default workspace]")]

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


@contextmanager
def _lab(url: str | None, workspace: str | None) -> Iterator["Lab"]:
    from broker_emulator.cli.running import find_workspace
    from broker_emulator.testing.lab import Lab

    with find_workspace(url, workspace) as (control, id):
        yield Lab(control, id)


def _seconds(duration: str) -> float:
    if not (parts := re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)?", duration.strip().lower())):
        fail(f"{duration!r} is not a duration. One looks like 90, 500ms, 30s, 5m, 2h or 3d.", Exit.USAGE)
    return float(parts[1]) * _UNITS[parts[2] or "s"]


def pairs(option: str, given: list[str] | None, form: str = "NAME=VALUE") -> dict[str, str]:
    if wrong := [each for each in given or [] if "=" not in each]:
        fail(f"{option} takes {form}, not {wrong[0]!r}", Exit.USAGE)
    named = dict(each.split("=", 1) for each in given or [])
    if len(named) < len(given or []):
        fail(f"{option} has the same name twice", Exit.USAGE)
    return named


@app.command()
def journal(
    kind: Annotated[
        str | None, typer.Option(help="request, socket, frame, fault, trigger, departure or control.")
    ] = None,
    where: Annotated[list[str] | None, typer.Option(help="FIELD=VALUE, such as status=404. Repeatable.")] = None,
    last: Annotated[int, typer.Option(min=1, help="How many entries.")] = 50,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new entries.")] = False,
    url: Which = None,
    workspace: Where = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """Show what the workspace last did: requests, frames, and why each trigger fired or did not."""
    from itertools import chain

    from broker_emulator.testing.journal import describe

    wanted: Any = pairs("--where", where) | ({"kind": kind} if kind else {})
    if paging := wanted.keys() & {"after", "limit", "wait_ms"}:
        fail(f"No entry has the field {min(paging)!r}", Exit.USAGE)
    with _lab(url, workspace) as lab:
        entries = lab.journal.entries(**wanted)[-last:]
        coming = lab.journal.follow(after=entries[-1]["seq"] if entries else 0, **wanted) if follow else ()
        for entry in chain(entries, coming):
            print(json.dumps(entry) if as_json else printable(describe(entry)), flush=True)


@fault.command("add")
def add_fault(
    effect: Annotated[
        str, typer.Argument(help="error, delay, drop_request, drop_response, duplicate, disconnect or freeze.")
    ],
    method: str | None = None,
    path: Annotated[str | None, typer.Option(help="A glob, such as '*/outcome'.")] = None,
    frame: Annotated[str | None, typer.Option(help="A glob for a frame's type, in place of requests.")] = None,
    direction: Annotated[str | None, typer.Option(help="For frames: in or out.")] = None,
    peer: Annotated[str | None, typer.Option(help="A glob for the node's, agent's or machine's name or id.")] = None,
    times: Annotated[int | None, typer.Option(help="[default: always]")] = None,
    status: Annotated[int | None, typer.Option(help="An error's. [default: 503]")] = None,
    code: Annotated[str | None, typer.Option(help="An error's.")] = None,
    field: Annotated[list[str] | None, typer.Option(help="NAME=PROBLEM, for a 422 from CrewX. Repeatable.")] = None,
    body: Annotated[str | None, typer.Option(help="HTML to send in place of the service's error.")] = None,
    retry_after: Annotated[int | None, typer.Option(help="Seconds, for that header.")] = None,
    delay_ms: int | None = None,
    url: Which = None,
    workspace: Where = None,
) -> None:
    """Add a fault, and print its id."""
    given: Any = {"method": method, "path": path, "frame": frame, "direction": direction, "peer": peer, "times": times}
    given |= {"status": status, "code": code, "body": body, "retry_after": retry_after, "delay_ms": delay_ms}
    given["fields"] = {name: [problem] for name, problem in pairs("--field", field).items()} or None
    with _lab(url, workspace) as lab:
        print(lab.faults.add(effect, **{name: value for name, value in given.items() if value is not None}))


@fault.command("list")
def list_faults(url: Which = None, workspace: Where = None, as_json: AsJson = False) -> None:
    """Show the faults, and how often each has hit."""
    with _lab(url, workspace) as lab:
        faults = lab.faults.list()
    if as_json:
        print_json(faults)
        return
    targets = ("method", "path", "direction", "frame", "peer")
    rows = [
        (f["id"], f["effect"], " ".join(filter(None, map(f.get, targets))) or "*", str(f["hits"]), f.get("times"))
        for f in faults
    ]
    print_table(("ID", "EFFECT", "ON", "HITS", "TIMES"), rows)


@fault.command("remove")
def remove_fault(id: str, url: Which = None, workspace: Where = None) -> None:
    """Remove a fault, and let go of what it holds."""
    if not re.fullmatch(r"\w+", id):
        fail(f"{id!r} is not a fault's id. `fault list` shows them.", Exit.USAGE)
    with _lab(url, workspace) as lab:
        lab.faults.remove(id)


@fault.command("clear")
def clear_faults(url: Which = None, workspace: Where = None) -> None:
    """Remove every fault."""
    with _lab(url, workspace) as lab:
        lab.faults.clear()


@clock.command("show")
def show_clock(url: Which = None, workspace: Where = None) -> None:
    """Print the workspace's time."""
    with _lab(url, workspace) as lab:
        print(lab.clock.now())


@clock.command()
def advance(
    duration: Annotated[str, typer.Argument(help="Such as 90, 30s, 5m, 2h or 3d.")],
    url: Which = None,
    workspace: Where = None,
) -> None:
    """Apply all that falls due in that time, and print the new time."""
    seconds = _seconds(duration)
    with _lab(url, workspace) as lab:
        lab.clock.advance(seconds)
        print(lab.clock.now())


@snapshot.command()
def save(file: Path, url: Which = None, workspace: Where = None) -> None:
    """Write the workspace's data to a JSON file."""
    with _lab(url, workspace) as lab:
        lab.save_snapshot(file)


@snapshot.command()
def load(file: Path, url: Which = None, workspace: Where = None) -> None:
    """Replace the workspace's data with a snapshot's. No trigger fires."""
    with _lab(url, workspace) as lab:
        lab.load_snapshot(file)


@app.command()
def seed(
    file: Path,
    name: Annotated[str | None, typer.Option(help="Which of the file's workspaces, if it has several.")] = None,
    url: Which = None,
    workspace: Where = None,
) -> None:
    """Add what a seed file holds to the workspace."""
    with _lab(url, workspace) as lab:
        lab.seed(file, name)


@app.command()
def reset(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    url: Which = None,
    workspace: Where = None,
) -> None:
    """Delete the workspace's data, and go back to its seed. Its key still works."""
    with _lab(url, workspace) as lab:
        if not yes:
            typer.confirm(f"Delete all that {lab.describe()['slug']} at {lab.url} holds?", abort=True, err=True)
        lab.reset()


@app.command()
def profile(
    relay: Annotated[str | None, typer.Option(help=", ".join(PROFILE_NAMES["relay"]))] = None,
    crewx: Annotated[str | None, typer.Option(help=", ".join(PROFILE_NAMES["crewx"]))] = None,
    timer: Annotated[list[str] | None, typer.Option(help="NAME=DURATION, such as command_lease=5s.")] = None,
    url: Which = None,
    workspace: Where = None,
    as_json: AsJson = False,
) -> None:
    """Show the servers' generations, or switch them or their timers with clients connected."""
    timers = {name: _seconds(duration) for name, duration in pairs("--timer", timer).items()}
    with _lab(url, workspace) as lab:
        if timers:
            lab.set_timers(**timers)
        if relay or crewx:
            lab.set_profile(crewx, relay=relay)
        about = lab.describe()
    if as_json:
        print_json(about)
    else:
        print(f"Relay {about['relay_profile']}, CrewX {about['crewx_profile']}")


@app.command()
def simulate(
    name: Annotated[str, typer.Argument(help="The node's.")],
    harness: Annotated[list[str] | None, typer.Option(help="Repeatable. [default: claude]")] = None,
    outcome: Annotated[str, typer.Option(help="ready, fail or never.")] = "ready",
    delay_ms: int = 0,
    error: Annotated[str | None, typer.Option(help="What a failed spawn says.")] = None,
    max_agents: Annotated[int, typer.Option(help="0 is no limit.")] = 0,
    repo: Annotated[list[str] | None, typer.Option(help="owner/name. Repeatable.")] = None,
    url: Which = None,
    workspace: Where = None,
) -> None:
    """Add a node whose spawns end as you say, with no process behind them."""
    options: Any = {"outcome": outcome, "delay_ms": delay_ms, "error": error, "max_agents": max_agents}
    with _lab(url, workspace) as lab:
        lab.simulate_node(name, harness or ["claude"], repos=repo or [], **options)
