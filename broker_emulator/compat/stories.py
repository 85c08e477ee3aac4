"""What each kind of client is put through. A story raises Broken, or gives the refusal that was to be expected."""

import os
import shlex
from collections import Counter

from broker_emulator.compat.trial import Broken, Trial
from broker_emulator.relay.profiles import PROFILES, Trait
from relay_sdk.fleet import Invocation, SpawnFailed
from relay_sdk.harness import HARNESSES
from relay_sdk.wire.codec import Json

ACTION = "compat:work"
PROGRAM = "gemini"

_PAST_THE_RESULT_TIMEOUT = (31, 11)
"""Hosted takes a call back after 30 s, and sends it again 10 s later."""


def _require_once(trial: Trial, expected: list[str]) -> None:
    begun = Counter(trial.begun())
    for work in expected:
        if begun[work] != 1:
            raise Broken(f"{work} ran {begun[work]} times")


def _serving(trial: Trial, problem: str) -> None:
    live = trial.wait(lambda: [node for node in trial.workspace.nodes() if node.handlers_live], problem)
    others = ", ".join(capability.name for node in live for capability in node.capabilities)
    if ACTION not in others and any(each.kind != "capacity" for node in live for each in node.capabilities):
        raise Broken(f"it offers {others}, and a row must offer {ACTION}. See docs/rollout.md.")
    trial.wait(lambda: any(node.can_run(ACTION) for node in trial.workspace.nodes()), problem)


def actions(trial: Trial, command: str) -> None:
    """One call runs through the switch and past hosted's timeout, between two plain ones."""
    workspace, gate = trial.workspace, trial.folder / "gate"
    trial.start(command, {})
    _serving(trial, f"it never offered {ACTION}")

    def begin(id: str, gate: object) -> Invocation:
        return workspace.invoke(ACTION, {"id": id, "ledger": str(trial.ledger), "gate": str(gate)}, wait=False)

    def finish(call: Invocation, *, hurry: bool = False) -> None:
        def finished() -> Invocation | None:
            found = next(each for each in workspace.invocations() if each.invocation_id == call.invocation_id)
            if hurry and found.status == "pending":  # its result came too late, so it waits to be sent again
                workspace.clock.advance(60)
            return found if found.finished else None

        id = call.input["id"]
        if (ended := trial.wait(finished, f"{id} was lost")).output != {"id": id}:
            raise Broken(f"{id} ended with {ended.error or ended.output!r}")

    finish(begin("the-first-call", trial.ledger))
    slow = begin("the-slow-call", gate)
    trial.wait(lambda: "the-slow-call" in trial.begun(), "the-slow-call never began")
    trial.switch()
    _serving(trial, "it did not come back after the switch")
    for seconds in _PAST_THE_RESULT_TIMEOUT:
        workspace.clock.advance(seconds)
    gate.touch()
    finish(slow, hurry=True)
    finish(begin("the-last-call", gate))
    _require_once(trial, ["the-first-call", "the-slow-call", "the-last-call"])


def workers(trial: Trial, command: str) -> str | None:
    """A verified spawn; or, with a switch, a worker that has a message on its way."""
    workspace, column = trial.workspace, trial.column
    trial.start(command, {})
    _serving(trial, "it never came online")
    if switches := column.before != column.after:
        workspace.spawn_unverified("scripted", name="worker", task="hello")
        trial.wait(lambda: workspace.messages("#general"), "the worker never answered its task")
        fault = workspace.faults.add("drop_request", frame="deliver", times=1)
    else:
        try:
            workspace.spawn("scripted", name="worker", timeout=trial.patience)
        except SpawnFailed as error:
            if error.cause != "engine_too_old" or Trait.VERIFIED_SPAWNS.name in PROFILES[column.before]:
                raise
            return "a verified spawn needs node-owned status reads, which came with engine 8.7"
    workspace.post("@worker", "first")
    if switches:
        trial.wait(lambda: workspace.faults.hits(fault), "the message was never sent")
        trial.switch()
    workspace.post("@worker", "last")

    def answers() -> list[str]:
        return [message.text for message in workspace.messages("@worker") if message.agent_name == "worker"]

    trial.wait(lambda: "echo: last" in answers(), "a message to the worker was lost")
    if (said := answers()) != ["echo: first", "echo: last"]:
        raise Broken(f"the worker's answers were {said}")
    return None


def _counting_agent(trial: Trial) -> str:
    """A PATH on which the adapter is the scripted agent, which first writes to the ledger."""
    (programs := trial.folder / "bin").mkdir()
    script = f"echo the-agent >> {shlex.quote(str(trial.ledger))}\nexec {shlex.join(HARNESSES['scripted'].command)}"
    (programs / PROGRAM).write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec echo 0.0\n{script}\n')
    (programs / PROGRAM).chmod(0o755)
    return f"{programs}{os.pathsep}{os.environ.get('PATH', os.defpath)}"


def runs(trial: Trial, command: str) -> None:
    """A start's report is held through the switch, until its lease has ended. Then the agent is stopped."""
    workspace, crewx = trial.workspace, trial.workspace.crewx
    workspace.set_timers(bridge_heartbeat=0.5, claim_interval=0.01)
    (project := trial.folder / "project").mkdir()
    env = {"CREWX_URL": workspace.url, "CREWX_ENROLLMENT_CODE": crewx.enrollment_code(), "CREWX_FOLDER": str(project)}
    trial.start(command, env | {"PATH": _counting_agent(trial), "CREWX_BRIDGE_ALLOW_ROOT": "1"})
    (machine,) = trial.wait(lambda: [each for each in crewx.machines() if each["folders"]], "it never shared a folder")

    def succeed(order: Json, what: str) -> None:
        def ended() -> Json | None:
            return crewx.command(order["command_id"])["outcome"] if order["command_id"] else None

        if (outcome := trial.wait(ended, f"{what} was lost"))["status"] != "succeeded":
            raise Broken(f"{what} failed: {outcome.get('diagnostic', {}).get('message')}")

    place = {"machine_id": machine["id"], "folder_id": machine["folders"][0]["id"]}
    agent = crewx.call(
        "POST", "/agents", {"name": "agent", "adapter": f"acp:{PROGRAM}", "permission": "standard", **place}
    )
    for report in ("*/outcome", "*/complete"):
        workspace.faults.add("freeze", path=report)
    start = crewx.call("POST", f"/agents/{agent['id']}/start")
    trial.wait(lambda: any(fault["hits"] for fault in workspace.faults.list()), "it never reported the start")
    trial.switch()
    switched_at = workspace.journal.entries()[-1]["seq"]
    workspace.clock.advance(workspace.describe()["timers"]["command_lease"] + 1)
    workspace.faults.clear()
    succeed(start, "the start")
    heartbeat: Json = {"after": switched_at, "path": "/api/bridge/heartbeat", "status": 200}
    trial.wait(lambda: workspace.journal.entries(**heartbeat), "no heartbeat was accepted after the switch")
    succeed(crewx.call("POST", f"/agents/{agent['id']}/stop"), "the stop")
    _require_once(trial, ["the-agent"])
