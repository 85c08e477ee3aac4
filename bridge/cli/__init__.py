"""The `crewx-bridge` command. Each command imports what it needs, so that `--help` stays quick."""


def main() -> None:
    from bridge.cli import approvals, history, machine, service, setup
    from bridge.errors import BridgeError
    from relay_sdk.cli.console import command_group, run

    app = command_group("Enroll this machine in a CrewX workspace, and run its agents.", versioned=True)
    app.add_typer(setup.app)
    app.add_typer(machine.app)
    app.add_typer(service.app, name="service")
    app.add_typer(approvals.folder, name="folder")
    app.command()(approvals.policy)
    app.add_typer(history.runs, name="runs")
    app.add_typer(history.outcomes, name="outcomes")
    run(app, "crewx-bridge", also=BridgeError)
