"""How Bridge says no."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # pydantic is slow to import, and `--help` needs this module
    from bridge.protocol import Diagnostic, DiagnosticCode

CONFIGURATION_ERROR = 78
"""The exit status of a daemon that starting again would not help."""

RECOVERY: dict[str, str] = {
    "folder_not_approved": "Approve the folder with `crewx-bridge folder add PATH`, and give the agent its id.",
    "folder_identity_changed": "If you trust what is there now, approve it again with `crewx-bridge folder add PATH`.",
    "adapter_not_allowed": "Allow it with `crewx-bridge policy --adapters`, or give the agent another.",
    "permission_not_allowed": "Allow it with `crewx-bridge policy --permissions` or `--allow-full-access`.",
    "permission_unenforceable": "Give the agent another permission level or adapter.",
    "capacity_reached": "Stop another agent, or raise `crewx-bridge policy --max-runs`.",
    "config_unsafe": "Run `crewx-bridge doctor`, and mend what it names.",
    "runtime_missing": "Install it where the daemon's PATH finds it. `crewx-bridge doctor` lists what is there.",
    "runtime_unauthenticated": "Sign in to it as this user, and start the agent again.",
    "start_timeout": "Run the harness by hand to see what it waits for. `crewx-bridge runs logs` has its output.",
    "start_interrupted": "Start the agent again.",
    "runner_exited": "See `crewx-bridge runs logs`, and start the agent again.",
    "unsupported_command": "Correct the agent's settings. If the server is newer than Bridge, upgrade Bridge.",
}


class BridgeError(Exception):
    """For this machine's owner. It may hold local paths, so it never goes to a server."""


class Unavailable(BridgeError):
    """It may pass by itself, as a full disk or a held lock does."""


class Refused(Exception):
    """A command cannot be carried out. The message goes to the server, so it holds no path."""

    def __init__(self, code: "DiagnosticCode", message: str) -> None:
        super().__init__(message)
        self.code = code

    @property
    def diagnostic(self) -> "Diagnostic":
        from bridge.protocol import Diagnostic

        return Diagnostic(code=self.code, message=str(self)[:2000])


def first_cause(error: BaseException | None) -> BaseException | None:
    """What ended a task group, or groups within groups."""
    return first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
