"""CrewX's agents, and the direct conversation with each."""

import sqlalchemy as sa

from bridge.errors import RECOVERY
from broker_emulator.core.errors import not_found
from broker_emulator.core.sql import columns, select
from broker_emulator.core.tx import Tx
from broker_emulator.crewx import agents
from broker_emulator.crewx.tables import Command, CrewAgent, CrewMessage, Machine, Run
from broker_emulator.dashboard.declaring import PAGE_ROWS, ById, Done, Fields, Position, Search, Views, paged, searching
from broker_emulator.dashboard.rendering import to
from broker_emulator.dashboard.views import machines
from relay_sdk.wire.codec import Json

views = Views()

_AGENTS = searching(CrewAgent, order_by=(columns(CrewAgent).name,))
_message = columns(CrewMessage)
_earlier = _message.seq < sa.bindparam("before")
_SAID = select(CrewMessage, "agent_id", _earlier, _message.text != "", order_by=_message.seq.desc(), limit=True)


class Conversation(ById):
    before: Position = 0
    whole: str = ""
    """A message to show however long it is."""


@views.page("agents")
def listing(tx: Tx, query: Search) -> Json:
    found, more = paged(tx.run(_AGENTS, **query.window()))
    rows = [machines.describe(tx, tx.get(Machine, id=agent.machine_id)) | {"agent": agent} for agent in found]
    return {"agents": rows, "more": more, "machines": machines.enrolled(tx, Search())[0]}


@views.page("agent")
def conversation(tx: Tx, query: Conversation) -> Json:
    agent = agents.require(tx, query.id)
    said, more = paged(tx.run(_SAID, agent_id=agent.id, before=query.before or 2**53, limit=PAGE_ROWS + 1))
    machine, run = tx.get(Machine, id=agent.machine_id), tx.find(Run, id=agent.run_id or "")
    return machines.describe(tx, machine) | {
        "agent": agent,
        "folder": next((folder for folder in machine.folders if folder["id"] == agent.folder_id), None),
        "run": run,
        "command": run and tx.get(Command, id=run.stop_id or run.start_id),
        "messages": said[::-1],
        "older": said[-1].seq if more else None,
        "latest_diagnostic": next((each.id for each in said if each.role == "system" and not each.event_id), None),
        "remedies": RECOVERY,
    }


@views.form("create-agent")
def create(tx: Tx, fields: Fields) -> Done:
    id = agents.create(tx, agents.NewAgent.model_validate(fields))["id"]
    if "start" in fields:
        agents.start(tx, id)
    return Done(go=to("agent", id=id))


@views.form("start-agent")
def start(tx: Tx, fields: Fields) -> Done:
    agents.start(tx, fields["id"])
    return Done()


@views.form("stop-agent")
def stop(tx: Tx, fields: Fields) -> Done:
    agents.stop(tx, fields["id"])
    return Done()


@views.form("say")
def say(tx: Tx, fields: Fields) -> Done:
    agents.say(tx, fields["id"], agents.Say(text=fields["text"]))
    return Done(go=to("agent", id=fields["id"]) if "from_history" in fields else None)


@views.form("say-again")
def say_again(tx: Tx, fields: Fields) -> Done:
    if (message := tx.find(CrewMessage, id=fields["id"], role="user")) is None:
        raise not_found("message", fields["id"])
    agents.say(tx, message.agent_id, agents.Say(text=message.text))
    return Done()
