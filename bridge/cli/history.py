"""`runs` and `outcomes`: what the journal holds."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bridge.cli.common import own_home
from relay_sdk.cli.console import AsJson, Exit, command_group, fail, note, print_json, print_table, printable

if TYPE_CHECKING:
    from bridge.state.journal import Entry

runs = command_group("List the active runs, or with --all the earlier ones too.")
outcomes = command_group("Deal with outcomes that the server has rejected. Stop the daemon first.")

Yes = Annotated[bool, typer.Option("--yes", help="Go ahead.")]


def _when(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def _entries() -> list["Entry"]:
    from bridge.state.journal import Journal

    with Journal(own_home()) as journal:
        return journal.everything()


def _state(entry: "Entry", *, failed: bool) -> str:
    if not entry.has_runner:
        return "failed" if failed else "stopped" if entry.outcome else "waiting"
    if not entry.runner_lives():
        return "gone"
    return "stopping" if entry.stopping else "running" if entry.outcome else "starting"


def _row(entry: "Entry") -> dict[str, Any]:
    from bridge.errors import RECOVERY

    bodies = [report.body for report in entry.reports.values()]
    diagnostic = next((body["diagnostic"] for body in bodies if "diagnostic" in body), None)
    return {
        "run_id": entry.run_id,
        "command_id": entry.id,
        "agent": entry.about.get("name"),
        "adapter": entry.about.get("adapter"),
        "state": _state(entry, failed=diagnostic is not None),
        "pid": entry.process.pid if entry.process and entry.has_runner else None,
        "at": _when(entry.at),
        "diagnostic": diagnostic,
        "recovery": diagnostic and RECOVERY.get(diagnostic["code"]),
    }


@runs.callback(invoke_without_command=True, no_args_is_help=False)
def list_runs(
    context: typer.Context,
    everything: Annotated[bool, typer.Option("--all", help="Also those that have ended or never began.")] = False,
    as_json: AsJson = False,
) -> None:
    if context.invoked_subcommand is not None:
        return
    rows = [_row(entry) for entry in _entries() if entry.type != "stop_agent" and (everything or entry.has_runner)]
    if as_json:
        print_json({"runs": rows})
    elif rows:
        print_table(
            ["RUN", "AGENT", "ADAPTER", "STATE", "PID", "SINCE", "PROBLEM"],
            (
                [
                    r["run_id"] or r["command_id"],
                    *(r[key] for key in ("agent", "adapter", "state", "pid", "at")),
                    _problem(r),
                ]
                for r in rows
            ),
        )
    else:
        note("No runs yet." if everything else "No active runs. --all lists the others.")


def _problem(row: dict[str, Any]) -> str | None:
    if (diagnostic := row["diagnostic"]) is None:
        return None
    return " ".join(f"{diagnostic['code']}: {diagnostic['message'].rstrip('.')}. {row['recovery'] or ''}".split())


@runs.command()
def logs(run_id: str) -> None:
    """Print a run's log."""
    found = [entry for entry in _entries() if run_id in (entry.run_id, entry.id) and entry.type != "stop_agent"]
    if not found:
        fail(f"There is no run {run_id!r}. `crewx-bridge runs --all` lists them.", Exit.FAILED)
    entry = found[0]
    if entry.nonce and (path := own_home().log_of(entry.nonce)).exists():
        print(printable(path.read_text(encoding="utf-8", errors="replace")), end="")
    else:
        note("It has no log, or only the last 100 runs' are kept." if entry.nonce else "No process was started for it.")
        print(printable(_problem(_row(entry)) or ""))


@outcomes.command("list")
def list_outcomes(as_json: AsJson = False) -> None:
    """List those that are pending, quarantined or were resolved by hand."""
    from bridge.state import daemon

    with daemon.exclusive(own_home()):
        rows = [
            {
                "id": entry.id,
                "run_id": entry.run_id,
                "machine_id": entry.machine_id,
                "report": which,
                **report.model_dump(),
            }
            for entry in _entries()
            for which, report in entry.reports.items()
            if report.state != "delivered"
        ]
    if as_json:
        print_json({"outcomes": rows})
    elif rows:
        print_table(
            ["ID", "RUN", "REPORT", "SAYS", "STATE", "PROBLEM"],
            (
                [
                    r["id"],
                    r["run_id"],
                    r["report"],
                    r["body"].get("status") or r["body"]["reason"],
                    r["state"],
                    r["problem"],
                ]
                for r in rows
            ),
        )
    else:
        note("The server has every outcome.")


def _release(id: str, state: str, check: Callable[["Entry"], None]) -> None:
    from bridge.state import daemon
    from bridge.state.journal import Journal

    home = own_home()
    with daemon.exclusive(home), Journal(home) as journal:
        named = [entry for entry in journal.open() if id in (entry.id, entry.run_id)]
        held = [
            (e, which, report) for e in named for which, report in e.reports.items() if report.state == "quarantined"
        ]
        if not held:
            fail(f"No quarantined outcome is {id!r}. `crewx-bridge outcomes list` shows them.", Exit.FAILED)
        for entry, _, _ in held:
            check(entry)
        for entry, which, report in held:
            audit = [*report.audit, f"{_when(time.time())} made {state} by its owner, after: {report.problem}"]
            journal.change(entry, **{which: report.model_copy(update={"state": state, "audit": audit})})


@outcomes.command()
def retry(id: str, yes: Yes = False) -> None:
    """Make a quarantined outcome pending again. If the server refuses this machine, enroll again first."""
    if not yes:
        fail("This sends the outcome to the server again. Add --yes to go ahead.", Exit.USAGE)
    _release(id, "pending", lambda _: None)
    print(printable(f"{id} will be sent again when the daemon starts."))


@outcomes.command()
def resolve(
    id: str,
    accept: Annotated[bool, typer.Option("--accept-server-state", help="Never send this outcome.")] = False,
    yes: Yes = False,
) -> None:
    """Give up a quarantined outcome, and take the server's word. A record of that is kept."""

    def check(entry: "Entry") -> None:
        if entry.process is not None and entry.runner_lives():
            remedy = "Stop the agent, or run `crewx-bridge serve --once`, which stops it."
            fail(f"The runner of {entry.run_id} is still alive, as process {entry.process.pid}. {remedy}", Exit.FAILED)

    if not (accept and yes):
        fail("The server will never get this outcome. Add --accept-server-state --yes to go ahead.", Exit.USAGE)
    _release(id, "resolved", check)
    print(printable(f"Resolved {id}."))
