"""The CrewX server as the application sees it."""

from starlette.routing import BaseRoute, Route

from broker_emulator.core.runtime import Runtime
from broker_emulator.core.serving import Served
from broker_emulator.core.tx import Tx
from broker_emulator.crewx import agents, commands, conversations, machines, queue, runs, users
from broker_emulator.crewx.face import CrewxFace
from broker_emulator.crewx.tables import Machine

ENDPOINTS = (*commands.routes, *conversations.routes, *machines.routes, *runs.routes, *agents.routes, *users.routes)


def routes(runtime: Runtime) -> list[BaseRoute]:
    return [Route(each.path, Served(runtime, CrewxFace(), each), methods=[each.method]) for each in ENDPOINTS]


def sweep(tx: Tx) -> None:
    runs.sweep(tx)
    commands.sweep(tx)


def excuse_silence(tx: Tx, seconds: float) -> None:
    for machine in tx.all(Machine):
        if machine.last_heartbeat_at is not None and machines.is_online(tx, machine):
            tx.update(machine, last_heartbeat_at=machine.last_heartbeat_at + seconds)


def switch_profile(tx: Tx, name: str) -> None:
    """Claims that are being held get the new generation's answer."""
    tx.workspace = tx.update(tx.workspace, crewx_profile=name)
    for machine in tx.all(Machine):
        queue.wake(tx, machine.id)
