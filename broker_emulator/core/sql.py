"""Core statements, compiled once and run on the driver's cursor.

An ORM session costs several times the rest of an invoke, and even a Core `execute` costs more than the query. So
SQLAlchemy writes the SQL and converts the values, and this module only keeps what it wrote.

A row is a named tuple with its model's fields. It is typed as the model, and is read-only.
"""

from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, Generic, TypeVar

import sqlalchemy as sa
from sqlalchemy.sql.compiler import SQLCompiler

from broker_emulator.core.tables import Table

R = TypeVar("R")
M = TypeVar("M", bound=Table)
Convert = Callable[[Any], Any]

_ESCAPE = "\uffff"


def table_of(model: type[Table]) -> sa.Table:
    return Table.metadata.tables[str(model.__tablename__)]


def columns(model: type[Table]) -> Any:
    return table_of(model).c


def within(model: type[Table], *names: str) -> sa.ColumnElement[bool]:
    """The model's rows in the current workspace whose named columns equal the parameters of the same names."""
    return sa.and_(*(columns(model)[name] == sa.bindparam(name) for name in ("workspace_id", *names)))


class Query(Generic[R]):
    """A statement for what `Tx.find` and its kin cannot say. With `model`, it selects that model's columns.

    A keyword gives another statement for the dialect of that name.
    """

    def __init__(self, clause: sa.ClauseElement, model: type[R] | None = None, **dialects: sa.ClauseElement) -> None:
        self.clause = clause
        self.dialects = dialects
        self.model = model


def select(model: type[M], *where: Any, order_by: Any = None, limit: bool = False) -> Query[M]:
    """The model's rows in the current workspace. A condition that is a column's name compares it with the parameter
    of that name. With `limit`, the query takes a parameter `limit`."""
    names = [name for name in where if isinstance(name, str)]
    clause = table_of(model).select().where(within(model, *names), *(c for c in where if not isinstance(c, str)))
    clause = clause.order_by(order_by)
    return Query(clause.limit(sa.bindparam("limit")) if limit else clause, model)


def earliest(model: type[Table], time: str, *where: Any) -> Query[tuple[float | None]]:
    """The first of the times in a column."""
    column = columns(model)[time]
    return first_of(sa.select(column).where(within(model), column.is_not(None), *where).order_by(column))


def first_of(ordered: sa.Select[Any]) -> Query[tuple[Any]]:
    """One row, with the first value or None. For `min` or `max`, PostgreSQL may read every row."""
    return Query(sa.select(ordered.limit(sa.literal_column("1")).scalar_subquery().label("first")))


def _row_class(name: str, selected: Sequence[sa.ColumnElement[Any]], dialect: sa.Dialect) -> Any:
    base = namedtuple(name, [str(column.key) for column in selected])  # type: ignore[misc]
    members: dict[str, Any] = {"__slots__": ()}
    for position, column in enumerate(selected):
        if decode := _decoder(column.type, dialect):
            # Decoded on each use, so that a large document costs nothing to an operation that does not read it.
            members[str(column.key)] = property(lambda row, at=position, decode=decode: decode(row[at]))  # type: ignore[misc]
    return type(name, (base,), members)


def _is_postgres_text(column_type: sa.types.TypeEngine[Any], dialect: sa.Dialect) -> bool:
    return dialect.name == "postgresql" and isinstance(getattr(column_type, "impl", column_type), sa.String)


def _escape_nul(text: object) -> object:
    """PostgreSQL's text cannot hold that character."""
    return text.replace(_ESCAPE, _ESCAPE + "-").replace("\0", _ESCAPE + "0") if isinstance(text, str) else text


def _restore_nul(text: str | None) -> str | None:
    return text.replace(_ESCAPE + "0", "\0").replace(_ESCAPE + "-", _ESCAPE) if text and _ESCAPE in text else text


def _encoder(column_type: sa.types.TypeEngine[Any], dialect: sa.Dialect) -> Convert | None:
    if isinstance(column_type, sa.Float):  # the driver takes these as they are
        return None
    if _is_postgres_text(column_type, dialect):
        return _escape_nul
    return column_type.dialect_impl(dialect).bind_processor(dialect)


def _decoder(column_type: sa.types.TypeEngine[Any], dialect: sa.Dialect) -> Convert | None:
    if _is_postgres_text(column_type, dialect):
        return _restore_nul
    return column_type.dialect_impl(dialect).result_processor(dialect, None)


class Plan:
    """One compiled statement."""

    def __init__(self, clause: sa.ClauseElement, dialect: sa.Dialect, row: Any = None) -> None:
        compiled = clause.compile(dialect=dialect)
        assert isinstance(compiled, SQLCompiler)
        self.sql = compiled.string
        self.writes: str | None = None if isinstance(clause, sa.SelectBase) else clause.table.name  # type: ignore[attr-defined]
        """The table that it changes."""
        names = compiled.positiontup or []
        binds = [compiled.binds[name] for name in names]
        self._constants = {name: bind.value for name, bind in zip(names, binds, strict=True) if not bind.required}
        self._pick: Convert = itemgetter(*names) if len(names) > 1 else lambda values: [values[n] for n in names]
        self._encoders = [(at, encode) for at, bind in enumerate(binds) if (encode := _encoder(bind.type, dialect))]
        if row is None and isinstance(clause, sa.SelectBase):
            row = _row_class("Row", list(clause.selected_columns), dialect)
        self.row = row

    def arguments(self, values: Mapping[str, Any]) -> Sequence[Any]:
        picked: Sequence[Any] = self._pick({**self._constants, **values} if self._constants else values)
        if not self._encoders:
            return picked
        encoded = list(picked)
        for at, encode in self._encoders:
            encoded[at] = encode(encoded[at])
        return encoded


class Layout:
    """How one model's rows are built and written."""

    def __init__(self, model: type[Table], dialect: sa.Dialect) -> None:
        self.table = table = table_of(model)
        self.name = str(table.name)
        self.row = _row_class(model.__name__, list(table.c), dialect)
        self.row.layout = self
        self.keys = [column.key for column in table.primary_key]
        self.key_of = itemgetter(slice(len(self.keys)))
        assert self.keys == table.c.keys()[: len(self.keys)], "the primary key comes first"
        self._fields = {column.key: (at, _encoder(column.type, dialect)) for at, column in enumerate(table.c)}
        defaults = {name: field.default for name, field in model.model_fields.items() if not field.is_required()}
        self.blank = self.changed([None] * len(table.c), defaults)
        self.insert = table.insert().compile(dialect=dialect).string
        self._dialect = dialect
        self._updates: dict[tuple[str, ...], tuple[str, Convert]] = {}

    def changed(self, row: Sequence[Any], changes: Mapping[str, Any]) -> Any:
        values = list(row)
        for name, value in changes.items():
            at, encode = self._fields[name]
            values[at] = value if encode is None else encode(value)
        return tuple.__new__(self.row, values)

    def update(self, names: tuple[str, ...]) -> tuple[str, Convert]:
        """The SQL that writes these columns of one row, and a function from the row to its arguments."""
        if names not in self._updates:
            clause = self.table.update().values({name: sa.bindparam(f"_{name}") for name in names})
            clause = clause.where(*(self.table.c[name] == sa.bindparam(f"_{name}") for name in self.keys))
            compiled = clause.compile(dialect=self._dialect)
            positions = [self._fields[name[1:]][0] for name in compiled.positiontup or []]
            self._updates[names] = (compiled.string, itemgetter(*positions))
        return self._updates[names]


class Plans:
    """The compiled statements of one database."""

    def __init__(self, dialect: sa.Dialect) -> None:
        self._dialect = dialect
        self._layouts: dict[type[Table], Layout] = {}
        self._plans: dict[object, Plan] = {}

    def layout(self, model: type[Table]) -> Layout:
        if model not in self._layouts:
            self._layouts[model] = Layout(model, self._dialect)
        return self._layouts[model]

    def of(self, query: Query[Any]) -> Plan:
        if query not in self._plans:
            row = self.layout(query.model).row if query.model else None
            self._plans[query] = Plan(query.dialects.get(self._dialect.name, query.clause), self._dialect, row)
        return self._plans[query]

    def matching(self, verb: str, model: type[Table], where: Mapping[str, Any]) -> Plan:
        """Select, count or delete the rows whose columns equal `where`. None means IS NULL."""
        nulls = tuple(name for name in where if where[name] is None) if None in where.values() else ()
        shape = (verb, model, nulls, *where)
        plan = self._plans.get(shape)
        if plan is None:
            table = table_of(model)
            tests = [table.c[name] == (None if name in nulls else sa.bindparam(name)) for name in where]
            if verb == "select":
                plan = Plan(table.select().where(*tests), self._dialect, self.layout(model).row)
            elif verb == "count":
                plan = Plan(sa.select(sa.func.count().label("total")).select_from(table).where(*tests), self._dialect)
            else:
                plan = Plan(table.delete().where(*tests), self._dialect)
            self._plans[shape] = plan
        return plan
