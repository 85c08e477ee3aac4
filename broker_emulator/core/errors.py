"""The ways in which the emulator says no."""

RESET = "workspace_reset"


class EmulatorError(Exception):
    """The emulator cannot start or carry on. The text says why, for a person."""


class PortInUse(EmulatorError):
    pass


class SeedError(EmulatorError):
    def __init__(self, file: object, cause: str) -> None:
        super().__init__(f"The seed {file} was not loaded: {cause}")


class Refusal(Exception):
    """A request or frame is refused. Its operation is rolled back, unless `keep_changes` is set."""

    raw_body: bytes | None = None
    """Sent in place of the service's error shape."""
    headers: tuple[tuple[bytes, bytes], ...] = ()

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        keep_changes: bool = False,
        fields: dict[str, list[str]] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.keep_changes = keep_changes
        self.fields = fields


def not_found(kind: str, name: str) -> Refusal:
    return Refusal(404, f"{kind}_not_found", f"No {kind.replace('_', ' ')} {name[:200]!r} in this workspace")
