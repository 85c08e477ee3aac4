"""`/v1/ws`: the live event stream."""

from contextlib import suppress

from broker_emulator.core.tx import Tx
from broker_emulator.relay.auth import Caller
from broker_emulator.relay.tables import Stream
from broker_emulator.relay.upgrades import Connection
from relay_sdk.wire import codec


class StreamConnection(Connection):
    who = "OW"  # hosted takes only an observer token, but the TypeScript SDK sends whichever key it has
    scope = "stream"

    def opened(self, tx: Tx, caller: Caller) -> None:
        tx.insert(Stream, connection_id=self.id, observer_id=caller.observer.id if caller.observer else None)

    def received(self, text: str) -> None:
        with suppress(ValueError):  # anything but a ping is ignored, as on hosted
            frame = codec.loads(text.encode())
            if isinstance(frame, dict) and frame.get("type") == "ping":
                self.runtime.send(self.id, {"type": "pong"})

    def closed(self, tx: Tx) -> None:
        tx.delete(Stream, connection_id=self.id)
