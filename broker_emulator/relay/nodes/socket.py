"""`/v1/node/ws`: parses each frame and hands it to its operation."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import ValidationError

from broker_emulator.core.effects import Send
from broker_emulator.core.errors import RESET, Refusal
from broker_emulator.core.sockets import BINARY
from broker_emulator.core.tx import Tx
from broker_emulator.relay.actions import results, spawning
from broker_emulator.relay.agents import inventory
from broker_emulator.relay.auth import Caller
from broker_emulator.relay.nodes import providers, registration
from broker_emulator.relay.nodes.link import Link
from broker_emulator.relay.profiles import Trait, has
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
_LATER_FIELDS = {
    "node.register": {"repo_keys": Trait.REPO_KEYS},
    "node.heartbeat": {"load_reported": Trait.OPTIONAL_LOAD},
    "agent.register": {"auto_join_general": Trait.JOIN_FLAG},
}


class NodeConnection(Connection):
    who = "N"

    def opened(self, tx: Tx, caller: Caller) -> None:
        assert caller.node is not None
        self._link = Link(self.id, caller.node.id, caller.node.seq)

    def received(self, text: str) -> None:
        value = None
        try:
            if text is BINARY:
                raise ValueError("frames are JSON text, not binary")
            value = codec.loads(text.encode())
            frame = frames.parse_client_frame(value)
        except ValueError as error:
            self.runtime.record_frame(self.socket, "in", None, text)
            cause = codec.explain(error) if isinstance(error, ValidationError) else str(error)
            frame_id = value.get("id") if isinstance(value, dict) else None
            frame_id = frame_id if isinstance(frame_id, str) else None
            self._run(partial(self._refuse, cause, frame_id), frame_id)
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
        tx.expect(self.socket.epoch)
        if cause := _too_new(tx, frame):
            self._refuse(cause, frame.id, tx)
            return
        data = _OPERATIONS[frame.type](tx, self._link, frame)
        if frame.type in _ALWAYS_ANSWERED or (frame.id is not None and _is_answered(tx, frame, data)):
            # Ahead of the other effects: a client drops an invoke or a delivery that comes before the reply.
            tx.effects.insert(0, Send(self.id, frames.reply(frame.id or tx.new_id(), data or {})))

    def _refuse(self, cause: str, frame_id: str | None, tx: Tx) -> None:
        """Hosted answers under a new id, and so leaves the sender waiting."""
        frame_id = frame_id if has(tx, Trait.ANSWERS_EVERY_ID) else None
        tx.emit(Send(self.id, frames.error(frame_id or tx.new_id(), "invalid_message", f"Invalid frame: {cause}")))

    def _report(self, frame_id: str | None, _: None, refusal: Refusal | None) -> None:
        if refusal is not None and refusal.code != RESET:
            failed = refusal.status == 500
            code = "node_control_failed" if failed else refusal.code
            self.runtime.send(self.id, frames.error(frame_id or f"error_{self.id}", code, refusal.message))
            if failed:  # a result may have gone unrecorded; a reconnect has it sent again
                self.socket.close(1011, "the frame could not be stored")


def _too_new(tx: Tx, frame: frames.ClientFrame) -> str | None:
    """What an older engine's strict schema has against the frame."""
    for field, trait in _LATER_FIELDS.get(frame.type, {}).items():
        if field in frame.model_fields_set and not has(tx, trait):
            return f"{field}: Unrecognized key"
    if isinstance(frame, frames.NodeHeartbeat):
        if has(tx, Trait.OPTIONAL_LOAD):
            return "load: Input should be at most 1" if (frame.load or 0) > 1 else None
        return "load: Field required" if frame.load is None else None
    return None


def _is_answered(tx: Tx, frame: frames.ClientFrame, data: codec.Json | None) -> bool:
    if frame.type == "agent.deregister":
        return has(tx, Trait.JOIN_FLAG)
    return bool(data) or has(tx, Trait.ANSWERS_EVERY_ID)
