"""What a spawn's invocation proves. Only `spawned` and `ready`, both true, make a Worker."""

import re
import time

from pydantic import ValidationError

from relay_sdk.fleet import waiting
from relay_sdk.fleet.errors import BrokerError, FleetError, SpawnFailed, SpawnUnconfirmed, is_passing
from relay_sdk.fleet.http import Broker
from relay_sdk.wire.objects import Invocation, Worker

RECONCILE = "The worker may still come up: `agent-relay fleet spawn-status` or Workspace.confirm_spawn finds out."

_UNCONFIRMED = re.compile(r"(spawn_confirmation_\w+|spawn_readiness_unconfirmed):? ?(inv_\S+)? ?(.*)", re.DOTALL)
_FAILED = re.compile(r"(?:spawn_failed: )?(?:(inv_\S+): )?(?:spawn_failed: )?(?:([a-z_]+)(?:: |$))?(.*)", re.DOTALL)
_MOST_LINKS = 5


async def finished(broker: Broker, read: waiting.Read, known: Invocation | str, deadline: float) -> Invocation:
    """Raises SpawnUnconfirmed at the deadline."""
    id, problem = known if isinstance(known, str) else known.invocation_id, "is not ready yet"
    try:
        first = await waiting.read_again(broker, read, "spawn", id, deadline) if isinstance(known, str) else known
        if (invocation := await waiting.until_finished(broker, read, first, deadline)).finished:
            return invocation
    except FleetError as error:
        if not is_passing(error):
            raise
        problem = f"could not be read: {str(error).rstrip('.')}"
    raise SpawnUnconfirmed(id, f"{problem}. {RECONCILE}")


def verdict(invocation: Invocation) -> Worker:
    """Raises SpawnFailed or SpawnUnconfirmed."""
    raise_failure(invocation)
    id = invocation.invocation_id
    for output in _outputs(invocation):
        if output.get("spawned") is True and output.get("ready") is True:
            try:
                return Worker.model_validate({"name": invocation.input.get("name"), "invocation_id": id, **output})
            except ValidationError:
                break
    raise SpawnUnconfirmed(id, "completed with no proof that its worker is ready", code="spawn_readiness_unconfirmed")


def raise_failure(invocation: Invocation) -> None:
    id, error = invocation.invocation_id, invocation.error or invocation.status
    if invocation.status == "completed":
        return
    if invocation.status not in ("failed", "denied", "cancelled"):
        raise SpawnUnconfirmed(id, f"has the unknown status {invocation.status!r}", code="spawn_confirmation_invalid")
    if unconfirmed := _UNCONFIRMED.fullmatch(error):
        raise SpawnUnconfirmed(unconfirmed[2], unconfirmed[3], code=unconfirmed[1])
    failed = _FAILED.fullmatch(error)
    assert failed is not None
    raise SpawnFailed(failed[2] or "start_failed", failed[3], failed[1] or id)


async def follow(broker: Broker, read: waiting.Read, known: Invocation | str, seconds: float) -> Worker:
    """The verdict on a spawn, or on the child that it left running."""
    deadline = time.monotonic() + seconds
    for _ in range(_MOST_LINKS):
        invocation = await finished(broker, read, known, deadline)
        try:
            return verdict(invocation)
        except SpawnUnconfirmed as error:
            if (child := child_of(invocation) or error.invocation_id) in (None, invocation.invocation_id):
                raise
            known = str(child)
    raise BrokerError("spawn_confirmation_invalid", f"{known} leads from one spawn to another without end")


def child_of(invocation: Invocation) -> str | None:
    """A handler that did not wait returns its child's acknowledgement, bare or as `placement`."""
    for output in _outputs(invocation):
        ack = output.get("placement", output)
        if isinstance(ack, dict) and "status" in ack and isinstance(child := ack.get("invocation_id"), str):
            return child
    return None


def _outputs(invocation: Invocation) -> list[dict[str, object]]:
    """An official persona node puts the spawn's own output under `result`."""
    output = invocation.output if isinstance(invocation.output, dict) else {}
    return [output, *([output["result"]] if isinstance(output.get("result"), dict) else [])]
