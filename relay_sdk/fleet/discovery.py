"""The files in which `broker-emulator serve` leaves its URL and keys, so that local clients need no set-up."""

from contextlib import suppress
from pathlib import Path

from relay_sdk.fleet.errors import ConfigurationError
from relay_sdk.fleet.home import Record, file_for


class Discovery(Record):
    url: str
    workspace_id: str
    api_key: str
    admin_token: str
    started_at: float
    slug: str = ""
    user_token: str = ""
    """A CrewX administrator's."""

    def is_at(self, url: str) -> bool:
        return canonical(self.url) == canonical(url)


def path_for(home: Path, database: str) -> Path:
    return file_for(home / "emulators", database)


def canonical(url: str) -> str:
    return url.replace("://localhost:", "://127.0.0.1:", 1)


def every(home: Path) -> list[Discovery]:
    """The last started first."""
    found = []
    for path in (home / "emulators").glob("*.json"):
        with suppress(ConfigurationError):  # one emulator's damaged file is not every client's problem
            found.append(Discovery.load(path))
    distinct = {(record.url, record.started_at): record for record in found if record}  # a replica leaves two files
    return sorted(distinct.values(), key=lambda record: record.started_at, reverse=True)


def find(home: Path, url: str) -> Discovery | None:
    """The emulator that last started at `url`. Its keys are for no other URL."""
    return next((record for record in every(home) if record.is_at(url)), None)
