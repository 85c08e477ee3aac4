"""Declares a workspace's pages and forms. Each is an operation.

A page takes its query, and gives the values for the template of its own name. It writes nothing.
A form takes the fields that were filled in, and gives what the browser is to do next.
"""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeVar

import sqlalchemy as sa
from pydantic import BaseModel, Field

from broker_emulator.core.api import Params
from broker_emulator.core.errors import Refusal
from broker_emulator.core.sql import Query, columns, table_of, within
from broker_emulator.core.tables import Table
from broker_emulator.core.tx import Tx
from relay_sdk.wire.codec import Json

F = TypeVar("F", bound=Callable[..., object])
M = TypeVar("M", bound=Table)
R = TypeVar("R")

PAGE_ROWS = 50
Position = Annotated[int, Field(ge=0, lt=2**53)]


class ById(Params):
    id: str


class Search(Params):
    q: Annotated[str, Field(max_length=1000)] = ""
    skip: Position = 0

    def window(self) -> Json:
        """The parameters of a query from `searching`."""
        literal = self.q.strip().replace("!", "!!").replace("%", "!%").replace("_", "!_")
        return {"like": f"%{literal}%", "skip": self.skip, "limit": PAGE_ROWS + 1}


def named(model: type[Table], column: str = "name") -> Any:
    return columns(model)[column].ilike(sa.bindparam("like"), escape="!")


def windowed(clause: sa.Select[Any]) -> sa.Select[Any]:
    return clause.limit(sa.bindparam("limit")).offset(sa.bindparam("skip"))


def searching(model: type[M], *where: Any, order_by: tuple[Any, ...], column: str = "name") -> Query[M]:
    """A page of the workspace's rows whose names hold some text."""
    clause = table_of(model).select().where(within(model), named(model, column), *where)
    return Query(windowed(clause.order_by(*order_by)), model)


def paged(rows: list[R]) -> tuple[list[R], bool]:
    """Given up to one row more than a page: the page, and whether there is another."""
    return rows[:PAGE_ROWS], len(rows) > PAGE_ROWS


class Fields(dict[str, str]):
    """Those that were left empty are absent."""

    def __missing__(self, name: str) -> str:
        raise Refusal(400, "invalid_request", f"{name}: Field required")


class Done(NamedTuple):
    notice: str | None = None
    go: str | None = None
    html: str | None = None
    """Shown under the form, for what is not stored and so cannot be read again."""


class Page(NamedTuple):
    read: Callable[[Tx, Any], Json]
    query: type[BaseModel]


Form = Callable[[Tx, Fields], Done]


class Views:
    def __init__(self) -> None:
        self.pages: dict[str, Page] = {}
        self.forms: dict[str, Form] = {}

    def page(self, name: str) -> Callable[[F], F]:
        def add(read: F) -> F:
            self.pages[name] = Page(read, inspect.get_annotations(read)["query"])  # type: ignore[arg-type]
            return read

        return add

    def form(self, name: str) -> Callable[[Form], Form]:
        return lambda operation: self.forms.setdefault(name, operation)
