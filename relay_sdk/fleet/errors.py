"""The SDK's errors.

FleetError
├── DefinitionError      a node, action or trigger is defined wrongly
├── ConfigurationError   a URL, key or state file is missing or unusable
├── BrokerUnreachable    no proper answer came
├── BrokerError          the broker refused
├── InvocationFailed     the action ran, or was placed, and failed
├── InvocationTimeout    the action has not finished yet
└── ActionError          raised by a handler, to fail with a code of its own
    ├── SpawnFailed      no worker is running
    └── SpawnUnconfirmed a worker may be running
"""

import re

from relay_sdk.wire.objects import Invocation


class FleetError(Exception):
    pass


class DefinitionError(FleetError, ValueError):
    pass


class ConfigurationError(FleetError):
    pass


class BrokerUnreachable(FleetError):
    pass


class BrokerError(FleetError):
    """`code` is the broker's own. `status` is None for a refusal on the node socket."""

    def __init__(self, code: str, message: str, status: int | None = None) -> None:
        super().__init__(f"{message} ({code})")
        self.code = code
        self.status = status


class InvocationFailed(FleetError):
    def __init__(self, invocation: Invocation) -> None:
        super().__init__(f"{invocation.action_name} failed: {invocation.error or invocation.status}")
        self.invocation = invocation


class InvocationTimeout(FleetError):
    """The invocation carries on. Pass `invocation` to `Workspace.wait` rather than invoking again."""

    def __init__(self, invocation: Invocation, seconds: float) -> None:
        state = f"{invocation.action_name} ({invocation.invocation_id}) is still {invocation.status}"
        super().__init__(f"{state} after {seconds:g} s. It has not been cancelled, and may yet finish.")
        self.invocation = invocation


class ActionError(FleetError):
    """The caller's error is `<code>: <message>`, and no traceback is logged."""

    def __init__(self, message: str, *, code: str = "action_failed") -> None:
        if not re.fullmatch(r"\w+", code):
            raise ValueError(f"An error code is one word, such as 'suite_missing', not {code!r}")
        super().__init__(message)
        self.code = code


class SpawnFailed(ActionError):
    """`cause` is one word, such as `runtime_missing` or `node_full`."""

    def __init__(self, cause: str, detail: str, invocation_id: str | None = None) -> None:
        super().__init__(": ".join(filter(None, [invocation_id, cause, detail])), code="spawn_failed")
        self.cause = cause
        self.detail = detail
        self.invocation_id = invocation_id


class SpawnUnconfirmed(ActionError):
    """Pass `invocation_id` to `Workspace.confirm_spawn` rather than spawning again."""

    def __init__(self, invocation_id: str | None, detail: str, *, code: str = "spawn_confirmation_interrupted") -> None:
        super().__init__(f"{invocation_id} {detail}" if invocation_id else detail, code=code)
        self.detail = detail
        self.invocation_id = invocation_id


def require_positive(name: str, value: object, kind: type | tuple[type, ...] = int) -> None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, kind) or not value > 0):  # type: ignore[operator]
        raise DefinitionError(f"{name} must be a {'whole ' if kind is int else ''}number above 0, not {value!r}")


def is_passing(error: Exception) -> bool:
    """Whether the same request may succeed later. Anything else needs a person."""
    if isinstance(error, BrokerError):
        passing = ("node_control_failed", "idempotency_in_progress")
        return error.code in passing or (error.status or 0) in (408, 429, 500, 502, 503, 504)
    return isinstance(error, BrokerUnreachable)
