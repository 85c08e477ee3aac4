"""The folder in which Relay Lab keeps its keys and state, and its owner-only files."""

import hashlib
import os
import tempfile
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from relay_sdk.fleet.errors import ConfigurationError
from relay_sdk.wire.codec import explain

R = TypeVar("R", bound="Record")


def default_home() -> Path:
    if home := os.environ.get("RELAYLAB_HOME"):
        return Path(home).expanduser().resolve()
    import platformdirs

    return platformdirs.user_data_path("relaylab")


def file_for(folder: Path, *identity: str) -> Path:
    return folder / f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:20]}.json"


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise _cannot("create", folder, error) from None


def _cannot(verb: str, path: Path, error: OSError) -> ConfigurationError:
    return ConfigurationError(f"Cannot {verb} {path}: {error.strerror}. RELAYLAB_HOME chooses another folder.")


class Record(BaseModel):
    """The contents of one file. Keys from a newer release are kept."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    @classmethod
    def load(cls: type[R], path: Path) -> R | None:
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except OSError as error:
            raise _cannot("read", path, error) from None
        except ValidationError as error:
            raise ConfigurationError(f"{path} is damaged ({explain(error)}). Mend it, or delete it.") from None

    def save(self, path: Path) -> None:
        """Replace the file in one step. Only its owner can read it."""
        make_folder(path.parent)
        try:
            with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".tmp", delete=False) as file:
                file.write(self.model_dump_json(indent=2).encode())
                file.flush()
                os.fsync(file.fileno())
            Path(file.name).replace(path)
        except OSError as error:
            raise _cannot("write", path, error) from None
