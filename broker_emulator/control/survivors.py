"""What outlasts the loading of a snapshot, for the sake of the clients that are there: tokens, and their cursors."""

from broker_emulator.control import seeds
from broker_emulator.core.tables import Token
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.crewx import machines, users
from broker_emulator.crewx.tables import CrewAgent, CrewUser, Machine, Run
from broker_emulator.relay.deliveries import mailbox
from broker_emulator.relay.tables import Agent, Node, Observer, Webhook


class Survivors:
    """Make it before the workspace is emptied, and call `restore` once the snapshot's rows are in."""

    def __init__(self, tx: Tx) -> None:
        self._then = tx.now
        self._founder_id = users.founder(tx).id
        self._agents = {agent.id: agent for agent in tx.all(Agent)}
        self._user_names = {user.id: user.name for user in tx.all(CrewUser)}
        self._conversations = {agent.id: agent.last_seq for agent in tx.all(CrewAgent)}

    def restore(self, tx: Tx) -> None:
        self._keep_tokens(tx)
        self._keep_cursors(tx)

    def _keep_tokens(self, tx: Tx) -> None:
        """A token goes on working if its holder is in the snapshot. A seed's follows its holder's name."""
        holders = {tx.workspace_id, machines.UNUSED, *(run.id for run in tx.all(Run, active=True))}
        holders |= {id for machine in tx.all(Machine, revoked=False) for id in (machine.id, machine.install_hash)}
        for rows in (tx.all(Agent), tx.all(Node), tx.all(Webhook), tx.all(Observer, revoked_at=None), tx.all(CrewUser)):
            holders |= {row.id for row in rows}
        seeded = seeds.token_hashes(tx)
        for token in tx.all(Token):
            holder = token.subject_id if token.subject_id in holders else self._heir(tx, token, token.hash in seeded)
            if holder is None or (token.expires_at is not None and token.expires_at <= self._then):
                tx.delete(Token, hash=token.hash)
            else:  # with the time that it had left, on a clock that has been set back
                tx.update(
                    token, subject_id=holder, expires_at=token.expires_at and token.expires_at - self._then + tx.now
                )

    def _heir(self, tx: Tx, token: Token, is_seeded: bool) -> str | None:
        if token.subject_id == self._founder_id:
            return users.founder(tx).id
        heir: Agent | CrewUser | None = None
        if is_seeded and token.kind == Kind.AGENT:
            heir = tx.find(Agent, name=self._agents[token.subject_id].name)
        elif is_seeded and token.kind == Kind.USER:
            heir = tx.find(CrewUser, name=self._user_names[token.subject_id])
        return heir.id if heir else None

    def _keep_cursors(self, tx: Tx) -> None:
        """A running agent skips whatever is numbered below what it has seen, so numbers never go back."""
        for crew_agent in tx.all(CrewAgent):
            tx.update(crew_agent, last_seq=max(crew_agent.last_seq, self._conversations.get(crew_agent.id, 0)))
        for agent in tx.all(Agent):
            if (before := self._agents.get(agent.id)) and before.last_seq > agent.last_seq:
                waiting = mailbox.open_deliveries(tx, agent)
                for seq, delivery in enumerate(waiting, before.last_seq + 1):
                    tx.update(delivery, seq=seq)
                tx.update(agent, ack_seq=before.last_seq, last_seq=before.last_seq + len(waiting))
