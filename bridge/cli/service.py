"""`crewx-bridge service`."""

from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.common import Timeout, own_home
from relay_sdk.cli.console import AsJson, Exit, command_group, note, print_json, printable

if TYPE_CHECKING:
    from bridge.service.control import Service

app = command_group("Run the daemon as a systemd user unit or a launchd agent.")

Resume = Annotated[bool, typer.Option("--resume-runs/--no-resume-runs", help="Bring the agents back afterwards.")]
_RUNNING = "The service is running, and the server has had its heartbeat."


def _service(seconds: float = 60) -> "Service":
    from bridge.service.control import Service

    return Service(own_home(), seconds)


@app.command()
def install(timeout: Timeout = 60) -> None:
    """Write its file for this installation and this shell's PATH, and start it."""
    service = _service(timeout)
    print(
        printable(
            f"{'Installed' if service.install() else 'Nothing has changed in'} {service.manager.file}. {_RUNNING}"
        )
    )
    if advice := service.manager.advice():
        note(f"warning: {advice}")


@app.command()
def uninstall() -> None:
    """Stop it and its agents, and remove its file. The machine stays enrolled."""
    if (service := _service()).installed:
        service.uninstall()
    print("The service is not installed now.")


@app.command()
def start(timeout: Timeout = 60) -> None:
    """Start it, and wait for its heartbeat."""
    _service(timeout).start()
    print(_RUNNING)


@app.command()
def stop(resume: Resume = True) -> None:
    """Stop it and its agents."""
    _service().stop(resume=resume)
    print("The service is stopped.")


@app.command()
def restart(resume: Resume = True, timeout: Timeout = 60) -> None:
    """Stop it and start it. Its agents come back as new runs."""
    _service(timeout).restart(resume=resume)
    print(_RUNNING)


@app.command()
def status(as_json: AsJson = False) -> None:
    """Exits 3 unless it is running this installation's version."""
    from bridge.state import daemon

    service, running = _service(), daemon.running(own_home())
    pid, problem = service.manager.pid() if service.installed else None, service.problem()
    about = {
        "manager": service.manager.name,
        "file": str(service.manager.file),
        "installed": service.installed,
        "pid": pid,
    }
    version = running.version if running and running.pid == pid else None
    if as_json:
        print_json(about | {"version": version, "problem": problem})
    else:
        print(printable(problem or f"Running version {version}, as process {pid}, from {service.manager.file}"))
    if problem:
        raise typer.Exit(Exit.NOT_RUNNING)
