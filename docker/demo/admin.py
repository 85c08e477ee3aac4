"""The demo's administrator: the only service beside the emulator that can read its tokens. It is safe to run again."""

import os
import signal
import sys
from functools import partial

from handover import ENROLLMENT_CODE, MACHINE, READY, URL, WORKSPACE_KEY, hand_over, wait_for

from broker_emulator.dashboard.link import link
from broker_emulator.testing.control import Control
from broker_emulator.testing.crewx import CrewX
from relay_sdk.fleet import FleetError, discovery
from relay_sdk.fleet.home import default_home
from relay_sdk.wire.codec import Json

AGENT = "helper"
until = partial(wait_for, passing=(FleetError,))


def heard_from(crewx: CrewX, before: list[Json]) -> Json | None:
    """The machine, once it sends a heartbeat. Online is not enough: one whose volume is gone stays so for 45 s."""
    old = {each["id"]: each["last_heartbeat_at"] for each in before}
    fresh = (each for each in crewx.machines() if each["last_heartbeat_at"] != old.get(each["id"]))
    return next((each for each in fresh if each["name"] == MACHINE and each["folders"]), None)


def agent_on(crewx: CrewX, machine: Json) -> str:
    """The id of the machine's scripted agent, which is made if there is none."""
    agents = crewx.call("GET", "/agents")["agents"]
    if known := [each for each in agents if each["machine_id"] == machine["id"] and each["name"].startswith(AGENT)]:
        return str(known[0]["id"])
    taken = {each["name"] for each in agents}
    name = AGENT if AGENT not in taken else f"{AGENT}-{len(agents) + 1}"
    place = {"machine_id": machine["id"], "folder_id": machine["folders"][0]["id"]}
    return str(
        crewx.call("POST", "/agents", {"name": name, "adapter": "scripted", "permission": "standard", **place})["id"]
    )


def running(crewx: CrewX, agent_id: str) -> Json | None:
    agent = crewx.agent(agent_id)
    if agent["state"] == "failed":
        print(f"warning: {agent['name']} did not start: {agent['diagnostic']['message']}", file=sys.stderr)
    return agent if agent["state"] in ("running", "failed") else None


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    control = Control(URL, "none")
    until("the emulator", lambda: control.request("GET", "/health", "none"))
    emulator = discovery.every(default_home())[0]  # it leaves its keys before it answers
    crewx = CrewX(control, emulator.slug, emulator.user_token)
    before = crewx.machines()
    hand_over(WORKSPACE_KEY, emulator.api_key)
    hand_over(ENROLLMENT_CODE, until("an enrollment code", crewx.enrollment_code))
    machine = until("the Bridge", lambda: heard_from(crewx, before))
    ENROLLMENT_CODE.unlink()

    agent_id = until("the agent to be made", lambda: agent_on(crewx, machine))
    until("the agent's start", lambda: crewx.call("POST", f"/agents/{agent_id}/start"))
    agent = until("the agent to run", lambda: running(crewx, agent_id))
    print(f"{agent['name']}, a scripted agent with no model behind it, is {agent['state']} on {MACHINE}")
    print("Dashboard:", link(f"http://127.0.0.1:{os.environ['RELAYLAB_PORT']}", emulator.admin_token))
    print('To join from this machine: eval "$(docker compose exec -T emulator host-env)"')
    if agent["state"] == "running":
        READY.touch()
    signal.pause()  # `up --wait` takes a service that has exited for one that has failed


if __name__ == "__main__":
    main()
