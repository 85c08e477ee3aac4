"""Whether a start may run here. The server is not trusted, and the owner's approvals are read afresh each time."""

import hashlib

from pydantic import ValidationError

from bridge.daemon.context import Context, log
from bridge.errors import BridgeError, Refused
from bridge.protocol import Start
from bridge.state import config, folders
from bridge.state.runs import Brief, launch_of
from relay_sdk.harness import HARNESSES, LEVELS, HarnessError, check_launch, check_machine
from relay_sdk.wire.codec import Json, explain


def _digest(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def read_start(command: Json) -> Start:
    try:
        return Start.model_validate(command)
    except ValidationError as error:
        raise Refused("unsupported_command", f"The start is not one that Bridge can read: {explain(error)}") from None


def admit(context: Context, start: Start) -> Brief:
    """Raises Refused."""
    try:
        current = config.read(context.home)
    except BridgeError as error:
        log.error("%s", error)
        raise Refused("config_unsafe", "The machine's approvals and policy cannot be read safely") from None
    policy, agent, journal, url = current.policy, start.agent, context.journal, context.enrollment.url
    if agent.adapter not in HARNESSES or (policy.adapters is not None and agent.adapter not in policy.adapters):
        raise Refused("adapter_not_allowed", f"The machine does not allow the adapter {agent.adapter!r}")
    if agent.permission not in LEVELS or agent.permission not in policy.permissions:
        raise Refused("permission_not_allowed", f"The machine does not allow the permission {agent.permission!r}")
    if (folder := next((each for each in current.folders if each.id == start.folder.id), None)) is None:
        raise Refused("folder_not_approved", "The machine's owner has not approved that folder")
    if start.folder.identity not in ("", folder.identity):
        raise Refused("folder_identity_changed", f"The folder {folder.name!r} is not the one that the server knows")
    folders.verify(folder)
    if any(each.nonce for each in journal.of_run(context.enrollment.machine_id, start.run_id, start.type)):
        raise Refused("unsupported_command", "Another command has already started this run")
    if sum(entry.has_runner for entry in journal.open()) >= policy.max_runs:
        raise Refused("capacity_reached", f"The machine already has as many runs as it allows: {policy.max_runs}")

    derived = _digest(url, agent.id, agent.adapter)
    brief = Brief(
        home=context.home.path,
        url=url,
        run_token=start.run_token,
        agent=agent,
        folder=folder,
        scope=derived,
        start_seconds=policy.start_seconds,
    )
    try:
        check_launch(launch_of(brief))
        check_machine(launch_of(brief))
    except HarnessError as error:
        if error.code in ("runtime_missing", "permission_unenforceable"):
            raise Refused(error.code, str(error)) from None
        raise Refused("unsupported_command", str(error)) from None
    offered = _digest(url, start.runner_scope) if start.runner_scope else derived
    return brief.model_copy(update={"scope": journal.first_scope(derived, offered)})
