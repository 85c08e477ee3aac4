"""CrewX's credentials and error shape.

A route's `who` is one of `user` (any user), `member` and `admin` (of the workspace in the path), `code`, `machine`
and `run`. Its `caller` is the user's id, the code's token row, the Machine or the Run.
"""

from typing import Any
from urllib.parse import unquote

from pydantic import ValidationError
from starlette.types import Scope

from broker_emulator.core import tokens, workspaces
from broker_emulator.core.api import Endpoint
from broker_emulator.core.errors import Refusal
from broker_emulator.core.http import bearer
from broker_emulator.core.serving import Face, decode
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.crewx.tables import CrewUser, Machine, Run
from relay_sdk.wire.codec import Json, explain

_USER = (Kind.USER, "unauthorized", "Send a user's token as 'Authorization: Bearer <token>'")
_CREDENTIALS = {
    "user": _USER,
    "member": _USER,
    "admin": _USER,
    "code": (
        Kind.ENROLLMENT,
        "enrollment_code_invalid",
        "The enrollment code is unknown, has expired or has been used",
    ),
    "machine": (Kind.MACHINE, "machine_revoked", "This machine's token is unknown or revoked. Enroll it again."),
    "run": (Kind.RUN, "run_inactive", "This token belongs to no active run"),
}


def unauthorized(who: str) -> Refusal:
    return Refusal(401, *_CREDENTIALS[who][1:])


def rejected(field: str, problem: str) -> Refusal:
    return Refusal(422, "validation_failed", f"{field} {problem}", fields={field: [problem]})


class CrewxFace(Face):
    def authenticate(self, tx: Tx, endpoint: Endpoint, scope: Scope, body: bytes) -> Any:
        who = endpoint.who
        given = decode(body).get("code") if who == "code" else bearer(scope["header_map"])
        token = (
            tokens.enter_with(tx, given) if isinstance(given, str) and given.startswith(_CREDENTIALS[who][0]) else None
        )
        if token is None:
            raise unauthorized(who)
        if who in ("member", "admin"):
            _enter_as(tx, token.subject_id, unquote(scope["path_params"]["slug"]), who)
        elif who in ("machine", "run"):
            return tx.get(Machine if who == "machine" else Run, id=token.subject_id)
        return token if who == "code" else token.subject_id

    def names_of(self, caller: Any) -> tuple[str, ...]:
        """A machine's id and name. A run is known by its id, its agent's and its machine's."""
        return tuple(filter(None, (getattr(caller, name, None) for name in ("id", "name", "agent_id", "machine_id"))))

    def success(self, data: object) -> object:
        return data

    def failure(self, refusal: Refusal) -> Json:
        fields = {"fields": refusal.fields or {}} if refusal.status == 422 else {}
        return {"error": {"code": refusal.code, "message": refusal.message, **fields}}

    def invalid(self, error: ValidationError) -> Refusal:
        fields: dict[str, list[str]] = {}
        for problem in error.errors(include_url=False, include_input=False)[:20]:
            fields.setdefault(".".join(map(str, problem["loc"])), []).append(problem["msg"])
        return Refusal(422, "validation_failed", explain(error), fields=fields)


def _enter_as(tx: Tx, user_id: str, slug: str, role: str) -> None:
    """A workspace that the user is not in looks like one that does not exist."""
    home = tx.workspace_id
    user = tx.find(CrewUser, id=user_id) if workspaces.enter_by_slug(tx, slug) else None
    if user is None:
        tx.enter(home)
        raise Refusal(404, "workspace_not_found", f"You are in no workspace {slug[:200]!r}")
    if role == "admin" and user.role != "admin":
        raise Refusal(403, "forbidden", "Only an administrator of the workspace may do this")
