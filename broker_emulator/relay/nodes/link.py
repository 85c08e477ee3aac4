"""What a frame's operation knows about the socket that it came on."""

from dataclasses import dataclass

from broker_emulator.core.errors import Refusal
from broker_emulator.core.tx import Tx
from broker_emulator.relay.tables import Node, Provider

DEFAULT_PROVIDER = "default"


@dataclass(slots=True)
class Link:
    connection_id: str
    node_id: str
    node_seq: str
    """Tells the node from a later one with the same id."""
    provider_name: str = DEFAULT_PROVIDER
    """As this socket last registered."""

    def node(self, tx: Tx) -> Node:
        node = tx.find(Node, id=self.node_id, seq=self.node_seq)
        if node is None:
            raise Refusal(404, "node_not_found", "This socket's node has been deleted")
        return node

    def provider(self, tx: Tx) -> Provider | None:
        """The provider that is bound to this socket now."""
        return tx.find(Provider, connection_id=self.connection_id)

    def require_provider(self, tx: Tx) -> Provider:
        provider = self.provider(tx)
        if provider is None:
            raise Refusal(409, "node_control_failed", "This socket has no provider: send node.register first")
        return provider
