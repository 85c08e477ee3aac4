"""The agent as which the dashboard posts and invokes, since a workspace key has no identity."""

from broker_emulator.core.tx import Tx
from broker_emulator.relay.agents import identity, presence
from broker_emulator.relay.tables import Agent

_MARK = {"relaylab_dashboard": True}


def author(tx: Tx) -> Agent:
    """It is made when first needed. Somebody else's agent of the same name is left alone."""
    name, number = "dashboard", 1
    while agent := tx.find(Agent, name=name):
        if agent.meta.items() >= _MARK.items():
            return presence.touch(tx, agent)
        name = f"dashboard-{(number := number + 1)}"
    return identity.create(tx, name, general=False, type="human", meta=_MARK)
