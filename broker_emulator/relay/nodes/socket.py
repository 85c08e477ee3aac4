"""`/v1/node/ws`: parses each frame and hands it to its operation."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import ValidationError

from broker_emulator.core.effects import Send
from broker_emulator.core.errors import Refusal
from broker_emulator.core.tx import Tx
from broker_emulator.relay.actions import results, spawning
from broker_emulator.relay.agents import inventory
from broker_emulator.relay.auth import Caller
from broker_emulator.relay.nodes import providers, registration
from broker_emulator.relay.nodes.link import Link
from broker_emulator.relay.upgrades import Connection
from relay_sdk.wire import codec, frames

_OPERATIONS: dict[str, Callable[[Tx, Link, Any], codec.Json | None]] = {
    "node.register": registration.register,
    "node.heartbeat": registration.heartbeat,
    "node.deregister": registration.deregister,
    "node.spawn": spawning.spawn_child,
    "agent.register": inventory.register,
    "agent.deregister": inventory.deregister,
    "inventory.sync": inventory.sync,
    "delivery.ack": inventory.acknowledge,
    "action.result": results.accept,
}
_ALWAYS_ANSWERED = {"node.register", "node.spawn", "agent.register", "inventory.sync"}
"""Any other frame is answered only if it has an id."""


class NodeConnection(Connection):
    who = "N"

    def opened(self, tx: Tx, caller: Caller) -> str:
        assert caller.node is not None
        self._link = Link(self.id, caller.node.id, caller.node.seq)
        return caller.node.name

    def received(self, text: str | None) -> None:
        value = None
        try:
            if text is None:
                raise ValueError("frames are JSON text, not binary")
            value = codec.loads(text.encode())
            frame = frames.parse_client_frame(value)
        except ValueError as error:
            self.runtime.record_frame(self.socket, "in", None, text or "")
            cause = codec.explain(error) if isinstance(error, ValidationError) else str(error)
            # Hosted answers under a new id, and so leaves the sender waiting.
            frame_id = value.get("id") if isinstance(value, dict) else None
            self._run(partial(_refuse, cause), frame_id if isinstance(frame_id, str) else None)
        else:
            self.runtime.record_frame(self.socket, "in", frame.type, text)
            self._run(partial(self._operate, frame), frame.id)

    def closed(self, tx: Tx) -> None:
        if provider := self._link.provider(tx):  # a superseded socket has none
            providers.disconnect(tx, provider)

    def _run(self, operation: Callable[[Tx], None], frame_id: str | None) -> None:
        """Not awaited: the store keeps the order, and a burst of frames shares one commit."""
        self.runtime.store.submit(operation, self.socket.workspace_id, partial(self._report, frame_id))

    def _operate(self, frame: frames.ClientFrame, tx: Tx) -> None:
        data = _OPERATIONS[frame.type](tx, self._link, frame)
        if frame.id is not None or frame.type in _ALWAYS_ANSWERED:
            # Ahead of the other effects: a client drops an invoke or a delivery that comes before the reply.
            tx.effects.insert(0, Send(self.id, frames.reply(frame.id or tx.new_id(), data or {})))

    def _report(self, frame_id: str | None, _: None, refusal: Refusal | None) -> None:
        if refusal is not None:
            failed = refusal.status == 500
            code = "node_control_failed" if failed else refusal.code
            self.runtime.send(self.id, frames.error(frame_id or f"error_{self.id}", code, refusal.message))
            if failed:  # a result may have gone unrecorded; a reconnect has it sent again
                self.socket.close(1011, "the frame could not be stored")


def _refuse(cause: str, tx: Tx) -> None:
    raise Refusal(400, "invalid_message", f"Invalid frame: {cause}")
