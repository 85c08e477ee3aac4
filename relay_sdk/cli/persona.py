"""`agent-relay persona`: the personas that a node in this folder would find."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from relay_sdk.cli.console import AsJson, Exit, command_group, fail, note, print_json, print_table, printable

if TYPE_CHECKING:
    from relay_sdk.personas import PersonaError, Registry

app = command_group("List and show the personas that a node in this folder can spawn.")

Project = Annotated[Path, typer.Option("--cwd", exists=True, file_okay=False, help="The node's project.")]


def _located(error: "PersonaError") -> str:
    return f"{error} [{error.path}]" if error.path else str(error)


@contextmanager
def _registry(project: Path) -> Iterator["Registry"]:
    from relay_sdk.personas import PersonaError, Registry

    try:
        yield Registry([project.absolute()])
    except PersonaError as error:
        fail(_located(error), Exit.USAGE)


@app.command("list")
def list_all(project: Project = Path(), as_json: AsJson = False) -> None:
    """List them, and warn of each file that cannot be used."""
    from relay_sdk.personas import Resolved

    with _registry(project) as registry:
        found = list(registry.everything())
    fields = {"id", "intent", "harness", "model", "description"}
    rows = [
        each.persona.model_dump(include=fields) | {"source": each.source, "path": str(each.path)}
        for each in found
        if isinstance(each, Resolved)
    ]
    problems = [_located(each) for each in found if not isinstance(each, Resolved)]
    if as_json:
        print_json({"personas": rows, "problems": problems})
    elif rows:
        columns = ["id", "harness", "model", "source", "description"]
        print_table([each.upper() for each in columns], ([row[each] for each in columns] for row in rows))
    elif not problems:
        note("No personas. Put their JSON files in .agentworkforce/workforce/personas.")
    for problem in problems:
        note(f"warning: {problem}")


@app.command()
def show(
    reference: Annotated[str, typer.Argument(help="An id, an intent, or the path of a JSON file.")],
    project: Project = Path(),
    as_json: AsJson = False,
) -> None:
    """Show one with its overlays applied. References to variables are left as they are written."""
    import json

    with _registry(project) as registry:
        resolved = registry.resolve(reference)
    persona = resolved.persona
    if as_json:
        print_json(persona.as_written() | {"source": resolved.source})
    else:
        for name, value in (persona.as_written() | {"source": f"{resolved.source} ({resolved.path})"}).items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            print(printable(f"{name}: {text.strip()}".replace("\n", "\n    ")))
    for warning in resolved.warnings:
        note(f"warning: {warning}")
    if persona.missing:
        note(f"warning: it cannot be spawned, since it has no {' or '.join(persona.missing)}")
