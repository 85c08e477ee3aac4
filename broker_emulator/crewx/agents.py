"""An administrator's routes for agents. Whether one may run is for its machine to say, so little is checked here."""

from typing import Annotated

from pydantic import Field

from bridge.protocol import MAX_TEXT, Name
from broker_emulator.core.api import Body, Params, Routes
from broker_emulator.core.errors import Refusal, not_found
from broker_emulator.core.tx import Tx
from broker_emulator.crewx import conversations, machines, runs
from broker_emulator.crewx.face import rejected
from broker_emulator.crewx.tables import CrewAgent, Machine
from relay_sdk.wire.codec import Json

routes = Routes()

_AGENTS = "/api/workspaces/{slug}/agents"


class NewAgent(Body):
    name: Name
    machine_id: Name
    folder_id: Name
    adapter: Name
    permission: Name
    model: Name | None = None
    instructions: Annotated[str, Field(max_length=MAX_TEXT)] | None = None


class Say(Body):
    text: Annotated[str, Field(min_length=1, max_length=MAX_TEXT)]


class After(Params):
    after: Annotated[int, Field(ge=0, lt=2**53)] = 0


def require(tx: Tx, id: str) -> CrewAgent:
    if (agent := tx.find(CrewAgent, id=id)) is None:
        raise not_found("agent", id)
    return agent


def _view(agent: CrewAgent) -> Json:
    view = {name: getattr(agent, name) for name in ("id", *NewAgent.model_fields, "state", "diagnostic")}
    return view | {"run_id": None if agent.state in ("stopped", "failed") else agent.run_id}


@routes.post(_AGENTS, who="admin", status=201)
def create(tx: Tx, body: NewAgent) -> Json:
    if tx.find(Machine, id=body.machine_id, revoked=False) is None:
        raise rejected("machine_id", "is not a machine of this workspace")
    if tx.find(CrewAgent, name=body.name):
        raise Refusal(409, "agent_already_exists", f"An agent is already named {body.name!r}")
    return _view(tx.insert(CrewAgent, id=f"agt_{tx.new_id()}", **body.model_dump()))


@routes.get(_AGENTS, who="member")
def list_all(tx: Tx) -> Json:
    return {"agents": [_view(agent) for agent in tx.all(CrewAgent)]}


@routes.get(_AGENTS + "/{id}", who="member")
def read(tx: Tx, id: str) -> Json:
    return _view(require(tx, id))


@routes.post(_AGENTS + "/{id}/start", who="admin", status=202)
def start(tx: Tx, id: str) -> Json:
    agent = require(tx, id)
    machines.require(tx, agent.machine_id)
    run = runs.start(tx, agent)
    return {"command_id": run.start_id, "run_id": run.id}


@routes.post(_AGENTS + "/{id}/stop", who="admin", status=202)
def stop(tx: Tx, id: str) -> Json:
    run = runs.stop(tx, require(tx, id))
    return {"command_id": run and run.stop_id, "run_id": run and run.id}


@routes.post(_AGENTS + "/{id}/messages", who="admin", status=201)
def say(tx: Tx, id: str, body: Say) -> Json:
    return conversations.view(conversations.add(tx, require(tx, id), "user", body.text, unanswered=True))


@routes.get(_AGENTS + "/{id}/messages", who="member")
def messages(tx: Tx, id: str, query: After) -> Json:
    return {"messages": conversations.since(tx, require(tx, id).id, query.after)}
