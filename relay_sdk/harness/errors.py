"""How a harness fails."""

from typing import Literal

Code = Literal[
    "unknown_harness",
    "invalid_setting",
    "permission_unenforceable",
    "runtime_missing",
    "runtime_unauthenticated",
    "start_failed",
    "start_timeout",
    "harness_exited",
    "turn_failed",
    "turn_timeout",
    "output_too_large",
    "conversation_lost",
]


class HarnessError(Exception):
    """The message may quote the harness, so it goes through a `Redactor` before it leaves the machine."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


def signed_out(title: str, detail: str) -> HarnessError:
    advice = "Sign in to it as the user who runs it here, or set its API key"
    return HarnessError("runtime_unauthenticated", f"{title} is not signed in. {advice}. It said: {detail}")
