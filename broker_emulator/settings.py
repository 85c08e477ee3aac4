"""`serve`'s settings. Each is a flag and a `BROKER_EMULATOR_*` variable, but for the token, which no flag shows."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from broker_emulator.control.operations import CrewxProfile, RelayProfile
from broker_emulator.core.database import MEMORY, is_postgres
from broker_emulator.core.errors import EmulatorError
from relay_sdk.wire.codec import explain


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="BROKER_EMULATOR_", env_ignore_empty=True, str_strip_whitespace=True)

    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8787
    db: Annotated[str, Field(min_length=1)] | None = None
    allow_hosts: Annotated[list[str], NoDecode] = []
    seed: Path | None = None
    relay_profile: RelayProfile | None = None
    crewx_profile: CrewxProfile | None = None
    admin_token: Annotated[str, Field(pattern=r"^[!-~]+$")] | None = None

    @field_validator("allow_hosts", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("db")
    @classmethod
    def _locate(cls, value: str | None) -> str | None:
        if value is None or (value := value.removeprefix("sqlite:///")) == MEMORY or is_postgres(value):
            return value
        if "://" in value:
            raise ValueError("give a file, :memory:, or a sqlite:/// or postgresql:// URL")
        return str(Path(value).expanduser().resolve())


def read_settings(**flags: object) -> Settings:
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})  # type: ignore[arg-type]
    except ValidationError as error:
        raise EmulatorError(f"A flag or a BROKER_EMULATOR_* variable is wrong: {explain(error)}") from None
