"""Reads a seed file."""

import tomllib
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, ValidationError, model_validator

from broker_emulator.control.seeds import Entry, Seed, require_distinct
from broker_emulator.core.errors import SeedError
from relay_sdk.wire import codec, documents


class SeedFile(Entry):
    workspaces: Annotated[list[Seed], Field(min_length=1, max_length=1000)]

    @model_validator(mode="after")
    def _named_apart(self) -> Self:
        require_distinct("workspaces", [seed.name for seed in self.workspaces])
        return self


def read(path: Path) -> list[Seed]:
    """Raises SeedError, which names the file and the key."""
    try:
        with path.open("rb") as file:
            return SeedFile.model_validate(_parse(file.read(codec.MAX_BYTES + 1), path.suffix.lower())).workspaces
    except OSError as error:
        raise SeedError(path, f"it cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise SeedError(path, codec.explain(error) if isinstance(error, ValidationError) else str(error)) from None


def _parse(data: bytes, suffix: str) -> object:
    if len(data) > codec.MAX_BYTES:
        raise ValueError(f"it is larger than {codec.MAX_BYTES // 2**20} MiB")
    if suffix == ".json":
        return documents.parse_object(data)
    if suffix != ".toml":
        raise ValueError("its name must end in .toml or .json")
    try:
        return codec.loads(codec.encode(tomllib.loads(documents.text_of(data))))  # as JSON, so a date becomes text
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"it is not TOML: {error}") from None


def read_one(path: Path, name: str | None) -> Seed:
    """The workspace of that name, or the only one."""
    seeds = read(path)
    if len(chosen := [seed for seed in seeds if name in (None, seed.name)]) != 1:
        raise SeedError(path, f"name one of its workspaces: {', '.join(seed.name for seed in seeds)}")
    return chosen[0]
