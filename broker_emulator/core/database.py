"""Opens the SQLite database and brings its schema up to date."""

import sqlite3
from contextlib import ExitStack
from pathlib import Path

import pydantic_core
import sqlalchemy as sa

from broker_emulator.core.errors import EmulatorError
from broker_emulator.core.tables import Table
from relay_sdk.wire.codec import dumps

MEMORY = ":memory:"
MIGRATIONS = Path(__file__).parent.parent / "migrations"
REVISION = "0003"
"""The newest migration. A new database is made from the models and stamped with it, since Alembic is slow to import
and large to keep. A test holds that the migrations reach the same schema."""

_FORMAT = sa.Table("alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True))


class Database:
    """The one connection. A file is locked for as long as it is open, since sockets are not shared."""

    def __init__(self, location: str) -> None:
        with ExitStack() as stack:
            try:
                if location != MEMORY:
                    _lock(Path(location), stack)
                self.connection = sqlite3.connect(location, isolation_level=None, cached_statements=512)
                stack.callback(self.connection.close)
                self.engine = sa.create_engine(
                    "sqlite://",
                    creator=lambda: self.connection,
                    poolclass=sa.StaticPool,
                    json_serializer=lambda value: dumps(value).decode(),
                    json_deserializer=pydantic_core.from_json,
                )
                self.dialect = self.engine.dialect
                self._prepare(location)
                for pragma in ("journal_mode=WAL", "synchronous=NORMAL", "temp_store=MEMORY"):
                    self.connection.execute(f"PRAGMA {pragma}")
            except (OSError, sqlite3.Error, sa.exc.DBAPIError) as error:
                raise EmulatorError(f"Cannot open the database {location}: {getattr(error, 'orig', error)}") from None
            self.close = stack.pop_all().close

    def _prepare(self, location: str) -> None:
        with self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN")  # so that a crash leaves no half-made schema
            tables = sa.inspect(connection).get_table_names()
            if not tables:
                Table.metadata.create_all(connection, checkfirst=False)
                _FORMAT.create(connection)
                connection.execute(_FORMAT.insert().values(version_num=REVISION))
            elif not {_FORMAT.name, "logpage"} <= set(tables):
                raise EmulatorError(f"{location} is not an emulator database. It was left as it is.")
            elif (revision := connection.scalar(_FORMAT.select())) != REVISION:
                migrate(connection, revision, location)


def migrate(connection: sa.Connection, revision: str | None, location: str) -> None:
    """Bring a database of an earlier format up to date."""
    from alembic import command
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    if revision not in {None, *(script.revision for script in ScriptDirectory.from_config(config).walk_revisions())}:
        remedy = "Upgrade, or give another --db. It was left as it is."
        raise EmulatorError(f"{location} has format {revision}, from a newer Relay Lab. {remedy}")
    command.upgrade(config, "head")


def _lock(path: Path, stack: ExitStack) -> None:
    import filelock

    if path.is_dir():
        raise EmulatorError(f"Cannot open the database {path}: it is a folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        stack.enter_context(filelock.FileLock(f"{path.resolve()}.lock", timeout=0, mode=0o600))
    except filelock.Timeout:
        raise EmulatorError(f"Another emulator is using {path}. Stop it, or give this one another --db.") from None
    if not path.exists():
        path.touch(mode=0o600)
