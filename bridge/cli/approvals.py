"""`folder` and `policy`: what the machine's owner allows. A running daemon needs no restart."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.common import own_home
from relay_sdk.cli.console import AsJson, Exit, command_group, fail, note, print_json, print_table, printable

if TYPE_CHECKING:
    from bridge.state.config import Config

folder = command_group("The folders in which agents may work. The server never learns their paths.")


@folder.command()
def add(
    path: Path,
    name: Annotated[str | None, typer.Option(help="What the server calls it. [default: its own name]")] = None,
    as_json: AsJson = False,
) -> None:
    """Approve a folder, or approve again one that has been replaced."""
    from bridge.state import folders

    approved = folders.approve(own_home(), path, name)
    if as_json:
        print_json(approved.model_dump())
    else:
        print(printable(f"Approved {approved.path} as {approved.name} ({approved.id})"))


@folder.command("list")
def list_all(as_json: AsJson = False) -> None:
    """List the approved folders."""
    from bridge.cli.health import folder_problem
    from bridge.state import config

    rows = [each.model_dump() | {"problem": folder_problem(each)} for each in config.read(own_home()).folders]
    if as_json:
        print_json({"folders": rows})
    elif rows:
        columns = ["id", "name", "path", "problem"]
        print_table([each.upper() for each in columns], ([row[each] for each in columns] for row in rows))
    else:
        note("No folder is approved. `crewx-bridge folder add PATH` approves one.")


@folder.command()
def remove(id_or_name: str) -> None:
    """Withdraw an approval. Agents that are running there go on until they are stopped."""
    from bridge.state import folders

    folders.withdraw(own_home(), id_or_name)
    print(printable(f"Removed {id_or_name}"))


def _chosen(flag: str, given: str, known: list[str]) -> list[str]:
    names = list(dict.fromkeys(given.lower().replace(",", " ").split()))
    if unknown := [name for name in names if name not in known]:
        fail(f"{flag} has no {unknown[0]!r}. It takes {', '.join(known)}.", Exit.USAGE)
    return names


def policy(
    adapters: Annotated[str | None, typer.Option(help="Comma-separated, or `all`.")] = None,
    permissions: Annotated[str | None, typer.Option(help="Comma-separated: read_only, standard.")] = None,
    max_runs: Annotated[int | None, typer.Option(min=0, max=1000, help="How many agents may run at once.")] = None,
    full_access: Annotated[
        bool | None, typer.Option("--allow-full-access/--deny-full-access", help="Agents with no limits at all.")
    ] = None,
    start_timeout: Annotated[float | None, typer.Option(min=0.1, max=86_400, help="Seconds to become ready.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show or change what the server may start here."""
    from bridge.state import config
    from relay_sdk.harness import HARNESSES, LEVELS

    def change(current: "Config") -> dict[str, object]:
        was = current.policy
        changes: dict[str, object] = {
            "max_runs": was.max_runs if max_runs is None else max_runs,
            "start_seconds": start_timeout or was.start_seconds,
        }
        if adapters is not None:
            names = _chosen("--adapters", adapters, ["all", *HARNESSES])
            changes["adapters"] = None if "all" in names else names
        levels = set(was.permissions if permissions is None else _chosen("--permissions", permissions, [*LEVELS]))
        if "full_access" in levels - set(was.permissions) and not full_access:
            fail("full_access lets an agent do all that you can. To allow it, add --allow-full-access.", Exit.USAGE)
        if full_access is not None:
            levels = levels | {"full_access"} if full_access else levels - {"full_access"}
        changes["permissions"] = [level for level in LEVELS if level in levels]
        return {"policy": was.model_copy(update=changes)}

    asked = (adapters, permissions, max_runs, full_access, start_timeout) != (None,) * 5
    now = (config.change(own_home(), change) if asked else config.read(own_home())).policy
    if as_json:
        print_json(now.shared() | {"start_seconds": now.start_seconds})
        return
    print(printable(f"Adapters:      {'all' if now.adapters is None else ', '.join(now.adapters) or 'none'}"))
    print(printable(f"Permissions:   {', '.join(now.permissions) or 'none'}"))
    print(f"Runs at once:  {now.max_runs}\nStart timeout: {now.start_seconds:g} s")
