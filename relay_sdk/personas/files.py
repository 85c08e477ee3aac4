"""Reads one persona file."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from relay_sdk.personas.errors import PersonaError
from relay_sdk.personas.model import Persona
from relay_sdk.wire.codec import explain
from relay_sdk.wire.documents import parse_object, text_of

MAX_FILE_BYTES = 1024 * 1024


@dataclass
class PersonaFile:
    """A broken file has a `problem` in place of a `persona`."""

    path: Path
    source: str
    names: set[str]
    """The ids and intents by which it can be asked for. A broken file also answers to its own name."""
    persona: Persona | None = None
    problem: str | None = None
    anonymous: bool = False
    """It is too broken to show an id, so it may be meant to override anything."""
    warnings: list[str] = field(default_factory=list)

    def error(self, problem: str) -> PersonaError:
        name = f"{self.path.parent.name}/{self.path.name}" if self.path.stem == "persona" else self.path.name
        return PersonaError("invalid_persona", f"{name} ({self.source}) cannot be used: {problem}", self.path)


def read_bytes(path: Path) -> bytes:
    """Raises ValueError, with a cause that holds no path."""
    try:
        if not path.is_file():
            raise ValueError("it is not a file" if path.exists() else "it does not exist")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES // 2**20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise ValueError(f"it cannot be read: {error.strerror}") from None


def read_text(path: Path) -> str:
    return text_of(read_bytes(path))


def load(path: Path, source: str) -> PersonaFile:
    file, data = PersonaFile(path, source, set()), b""
    try:
        persona = Persona.model_validate(parse_object(data := read_bytes(path)))
        file.persona = _with_sidecars(persona, file)
        file.names = {persona.id, persona.intent or persona.id}
    except ValueError as error:
        file.problem = explain(error) if isinstance(error, ValidationError) else str(error)
        # It may be an override, and then what it overrides must not run in its place.
        text = data.decode(json.detect_encoding(data), errors="replace")
        named = re.findall(r"""\b(?:id|intent)["']?\s*:\s*["']\s*([^"']*?)\s*["']""", text)
        file.names = {path.parent.name if path.stem == "persona" else path.stem, *named}
        file.anonymous = not named
    return file


def _with_sidecars(persona: Persona, file: PersonaFile) -> Persona:
    fields = persona.as_written()
    for key in ("claudeMd", "agentsMd"):
        if key in fields and not fields.get(f"{key}Content"):
            sidecar = file.path.parent / fields[key]
            if not sidecar.exists():
                file.warnings.append(f"{key} was left out: there is no {fields.pop(key)}")
                continue
            try:
                fields[f"{key}Content"] = read_text(sidecar)
            except ValueError as error:
                raise ValueError(f"{key} names {fields[key]}, but {error}") from None
    return Persona.model_validate(fields)
