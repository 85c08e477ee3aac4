"""What the commands share: options, output and exit codes."""

import gc
import json
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Annotated, NoReturn

import typer

from relay_sdk.wire.version import VERSION

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Url = Annotated[
    str | None,
    typer.Option("--base-url", "--url", help="The broker. [default: RELAY_BASE_URL, or http://127.0.0.1:8787]"),
]
Key = Annotated[
    str | None,
    typer.Option("--workspace-key", "--wk", help="[default: RELAY_WORKSPACE_KEY, or the local emulator's]"),
]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Exit(IntEnum):
    FAILED = 1
    """The broker refused, or the action failed."""
    USAGE = 2
    """The command line, the config file or a setting is wrong."""
    NOT_RUNNING = 3
    """The broker cannot be reached, or the node is not running or not healthy."""
    TIMED_OUT = 4
    """The outcome is not known yet."""
    INTERRUPTED = 130


def command_group(description: str, *, versioned: bool = False) -> typer.Typer:
    app = typer.Typer(
        help=description,
        no_args_is_help=True,
        rich_markup_mode=None,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    if versioned:
        app.callback()(_top_level)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"relaylab {VERSION}")
        raise typer.Exit


def _top_level(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def run(app: typer.Typer, name: str, *, also: type[Exception] | tuple[()] = ()) -> None:
    """The SDK's errors, and those of the type `also`, end the command with their message and no traceback."""
    gc.set_threshold(20_000)  # imports make no garbage, and at the default a tenth of their time goes on looking for it
    # Where click and rich are installed, httpx imports its own command line with them. This tells it that they are not.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        app(prog_name=name)
    except also as error:
        fail(str(error), Exit.FAILED)
    except Exception as error:
        fail(str(error), exit_code_of(error))


def exit_code_of(error: Exception) -> Exit:
    """Raises the error again if it is not one that a user can act on."""
    from relay_sdk.fleet import errors

    if isinstance(error, errors.DefinitionError | errors.ConfigurationError):
        return Exit.USAGE
    if isinstance(error, errors.BrokerUnreachable):
        return Exit.NOT_RUNNING
    if isinstance(error, errors.InvocationTimeout | errors.SpawnUnconfirmed):
        return Exit.TIMED_OUT
    if isinstance(error, errors.FleetError):
        return Exit.FAILED
    raise error


def printable(text: str) -> str:
    """Other people's text cannot drive the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def fail(message: str, code: Exit) -> NoReturn:
    note(f"error: {message}")
    raise SystemExit(code)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line for each row, unless that is too wide for the terminal."""
    from rich.cells import cell_len

    lines = [headings, *([printable(_one_line(cell)) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    if sys.stdout.isatty() and sum(widths) + 2 * (len(widths) - 1) > shutil.get_terminal_size().columns:
        _print_folded(headings, lines[1:])
        return
    for line in lines:
        print(
            "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)).rstrip()
        )


def _one_line(cell: object) -> str:
    return "-" if cell in (None, "") else re.sub(r"\s*[\n\t]\s*", " ", str(cell))


def _print_folded(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Half a millisecond a row, which is why it is kept for when it is needed."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(name, overflow="fold") for name in headings), box=None, pad_edge=False, header_style="")
    for row in rows:
        table.add_row(*map(Text, row))
    Console().print(table)
