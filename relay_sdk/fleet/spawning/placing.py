"""The caller's side of a spawn. A broker knows nothing of repositories, so the node is chosen here."""

import random
import time
from collections.abc import Mapping, Sequence
from typing import TypedDict

from relay_sdk.fleet.caller import Caller
from relay_sdk.fleet.errors import BrokerError, DefinitionError, SpawnFailed
from relay_sdk.fleet.http import path
from relay_sdk.fleet.spawning import confirmation
from relay_sdk.fleet.spawning.official import with_official_fields
from relay_sdk.harness import Level
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import HANDLER_UNAVAILABLE, PERSONA_SPAWN, SIMULATED
from relay_sdk.wire.objects import Node, UnverifiedSpawn, Worker

SPAWN_SECONDS = 140.0
"""Longer than a node's own bound, so that the node is the one to report."""


class Spawn(TypedDict, total=False):
    persona: str | None
    """In place of a harness: an id, or the path of a JSON file in the node's project."""
    inputs: Mapping[str, str] | None
    task: str | None
    node: str | None
    repo: str | None
    cwd: str | None
    model: str | None
    permission: Level | None
    channels: Sequence[str] | None
    reply_to: str | None
    session_ref: str | None
    metadata: Json | None
    timeout: float


async def spawn(
    caller: Caller, roster: list[Node], harness: str | None, name: str, verify_ready: bool, options: Spawn
) -> Worker | UnverifiedSpawn:
    if unknown := options.keys() - Spawn.__optional_keys__:
        raise TypeError(f"spawn() has no option {min(unknown)!r}. It has {', '.join(Spawn.__annotations__)}.")
    if (harness is None) == (options.get("persona") is None):
        raise DefinitionError("A spawn names either a harness or a persona")
    deadline = time.monotonic() + options.get("timeout", SPAWN_SECONDS)
    capability = PERSONA_SPAWN if harness is None else f"spawn:{harness.strip().removeprefix('spawn:')}"
    input: Json = {key: value for key, value in options.items() if value is not None and key not in ("node", "timeout")}
    input |= {"name": name, "capability": capability, "verify_ready": verify_ready}
    *first, last = _candidates(roster, capability, options.get("node"), options.get("repo"))
    for node in first:
        try:
            return await _ask(caller, node, input, deadline)
        except SpawnFailed as error:  # another spawn took its last slot
            if error.cause not in ("node_full", "node_offline"):
                raise
    return await _ask(caller, last, input, deadline)


def _candidates(roster: list[Node], capability: str, wanted: str | None, repo: str | None) -> list[Node]:
    """The least busy first."""

    def narrow(nodes: list[Node], cause: str, problem: str) -> list[Node]:
        if not nodes:
            raise SpawnFailed(cause, problem)
        return nodes

    nodes, subject = roster, "No node"
    if wanted is not None:
        nodes = narrow([n for n in nodes if n.name == wanted], "node_not_found", f"No node is named {wanted!r}")
        subject = f"No node named {wanted!r}"
    if repo is not None:
        nodes = narrow([n for n in nodes if repo in n.repo_keys], "unmapped_repo", f"{subject} declares {repo!r}")
        subject = f"{subject} with {repo!r}"
    spawns = sorted({each.name for node in nodes for each in node.capabilities if each.name.startswith("spawn:")})
    problem = f"{subject} offers {capability}." + (f" There is {', '.join(spawns)}." if spawns else "")
    nodes = narrow(
        [n for n in nodes if n.offers(capability) or (wanted and not n.live)], "capability_mismatch", problem
    )
    nodes = narrow([n for n in nodes if n.can_run(capability)], "node_offline", f"Offline: {_names(nodes)}")
    nodes = narrow([n for n in nodes if n.has_room], "node_full", f"At max_agents: {_names(nodes)}")
    return sorted(nodes, key=lambda node: (node.active_agents, node.load or 0, random.random()))


def _names(nodes: list[Node]) -> str:
    return ", ".join(node.name for node in nodes[:10])


async def _has_handler(caller: Caller, node: Node, capability: str) -> bool:
    """The roster lists a name once, so capacity there may hide an action that shadows it."""
    offered = [each for each in node.capabilities if each.name == capability]
    return any(each.kind == "action" or each.metadata.get(SIMULATED) for each in offered) or any(
        (action["name"], action.get("handler_node_id")) == (capability, node.id)
        for action in await caller.read(path("actions"))
    )


def _for_the_official_broker(node: Node, input: Json) -> Json:
    """It takes the spawn itself, with no handler between, and would silently drop what it does not know."""
    if dropped := input.keys() & {"permission", "repo", "reply_to"}:
        problem = f"The official broker runs the workers of {node.name!r}, and it would ignore {min(dropped)}"
        raise SpawnFailed("not_allowed", problem)
    return with_official_fields(input["capability"].removeprefix("spawn:"), input)


async def _ask(caller: Caller, node: Node, input: Json, deadline: float) -> Worker | UnverifiedSpawn:
    if not await _has_handler(caller, node, input["capability"]):
        input = _for_the_official_broker(node, input)
    try:
        body = {"input": input | {"target_node": node.name}}
        ack = await caller.start("spawn", None, body, None, deadline, wait=False)
    except BrokerError as error:
        if error.code in (HANDLER_UNAVAILABLE, "spawn_target_unavailable"):
            raise SpawnFailed(
                "node_full" if error.code == HANDLER_UNAVAILABLE else "node_offline", str(error)
            ) from None
        raise
    invocation = await confirmation.finished(caller.broker, caller.read, ack, deadline)
    confirmation.raise_failure(invocation)
    if input["verify_ready"]:
        return await confirmation.follow(caller.broker, caller.read, invocation, deadline - time.monotonic())
    placement = invocation.output.get("placement") if isinstance(invocation.output, dict) else None
    return UnverifiedSpawn(placement=placement or ack.model_dump(exclude_unset=True))
