"""The `agent-relay` command. Each command imports what it needs, so that `--help` stays quick."""


def main() -> None:
    from relay_sdk.cli import fleet, mcp, node, persona, workers
    from relay_sdk.cli.console import command_group, run

    app = command_group("Serve a fleet node, and look at or call the nodes of a workspace.", versioned=True)
    app.add_typer(node.app, name="node")
    fleet.app.add_typer(workers.app)
    app.add_typer(fleet.app, name="fleet")
    app.add_typer(persona.app, name="persona")
    app.command("mcp")(mcp.serve)
    run(app, "agent-relay")
