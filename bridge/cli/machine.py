"""`enroll`, `serve`, `status` and `doctor`."""

import logging
import signal
from typing import Annotated

import typer

from bridge.cli.common import AllowHttp, MachineName, own_home
from bridge.errors import CONFIGURATION_ERROR, BridgeError, Unavailable
from relay_sdk.cli.console import AsJson, Exit, command_group, note, print_json, print_table, printable

app = command_group("")


@app.command()
def enroll(
    url: Annotated[str, typer.Option(envvar="CREWX_URL", help="The server.")],
    code: Annotated[str, typer.Option(envvar="CREWX_ENROLLMENT_CODE", help="A one-time code: crwb_enroll_...")],
    name: MachineName = None,
    allow_http: AllowHttp = False,
    as_json: AsJson = False,
) -> None:
    """Enroll this machine. Doing so again gives the same machine a new token."""
    import asyncio

    from bridge import enrolling
    from bridge.state import daemon

    home = own_home()
    enrolled = asyncio.run(enrolling.enroll(home, url, code, name, allow_http=allow_http))
    if as_json:
        print_json(enrolled.model_dump(include={"url", "machine_id", "name", "workspace"}))
    else:
        print(printable(f"Enrolled {enrolled.name} in {enrolled.workspace} as {enrolled.machine_id}"))
    if daemon.running(home):
        note("Restart the running Bridge, so that it uses this enrollment.")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        from relay_sdk.wire.names import mask_tokens

        return printable(mask_tokens(super().format(record)).replace("\n", "\n    "))


@app.command()
def serve(
    once: Annotated[bool, typer.Option("--once", help="One heartbeat and one claim. Then stop.")] = False,
) -> None:
    """Run the daemon. Ctrl-C stops its agents for good; after SIGTERM they come back with the next daemon."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # until the daemon takes it: Python can lose one during an import
    import asyncio

    from bridge.daemon import serving

    handler, log = logging.StreamHandler(), logging.getLogger("bridge")
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        all_told = asyncio.run(serving.serve(own_home(), once=once))
    except BridgeError as error:
        note(f"error: {error}")
        raise typer.Exit(Exit.FAILED if isinstance(error, Unavailable) else CONFIGURATION_ERROR) from None
    if once and not all_told:
        raise typer.Exit(Exit.NOT_RUNNING)


@app.command()
def status(as_json: AsJson = False) -> None:
    """Show the connection, the health and the versions. Exits 3 unless the daemon is running and well."""
    from bridge.cli import health

    found = health.status(own_home())
    if as_json:
        print_json(found)
    else:
        daemon = found["daemon"]
        lines = {
            "Machine": found["machine"] and f"{found['machine']} ({found['machine_id']}) in {found['workspace']}",
            "Server": found["url"] and f"{found['url']}, last heartbeat {found['last_heartbeat_at'] or 'unknown'}",
            "Daemon": f"{daemon['connection']}, process {daemon['pid']}, {daemon['version']}" if daemon else "stopped",
            "Health": "{health}: {pending_outcomes} outcomes pending, {quarantined_outcomes} quarantined".format(
                **found
            ),
            "User": found["user"],
            "Runs": found["active_runs"],
            "Version": found["version"],
        }
        for label, text in [*lines.items(), *(("Problem", problem) for problem in found["problems"])]:
            if text is not None:
                print(printable(f"{label + ':':<9}{text}"))
    if found["problems"]:
        raise typer.Exit(Exit.NOT_RUNNING)


@app.command()
def doctor(as_json: AsJson = False) -> None:
    """Check the state, the folders, the runtimes and the installation. It changes nothing. Exits 1 on a problem."""
    from bridge.cli import health

    findings = health.examine(own_home())
    if as_json:
        print_json({"findings": [finding._asdict() for finding in findings]})
    else:
        print_table(["CHECK", "RESULT", "DETAIL"], findings)
    if any(finding.result == "problem" for finding in findings):
        raise typer.Exit(Exit.FAILED)
