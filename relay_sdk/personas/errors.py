"""How a persona is refused."""

from pathlib import Path
from typing import Literal

Code = Literal[
    "invalid_reference",
    "unknown_persona",
    "invalid_persona",
    "not_interactive",
    "missing_input",
    "not_allowed",
    "skill_failed",
]


class PersonaError(Exception):
    """The message goes to a remote caller, so it holds no local path. `path` is for the machine's owner."""

    def __init__(self, code: Code, message: str, path: Path | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.path = path
