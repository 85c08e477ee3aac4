"""Time passing in a workspace, for both of its services."""

from collections.abc import Callable

from broker_emulator.core import workspaces
from broker_emulator.core.tx import Tx
from broker_emulator.crewx import service as crewx
from broker_emulator.relay import service as relay


def sweep(tx: Tx) -> None:
    """Apply all that is due, and ask for the next alarm."""
    expires_at = tx.workspace.expires_at
    if expires_at is not None and expires_at <= tx.now:
        workspaces.remove(tx)
        return
    tx.wake_at([expires_at])
    relay.sweep(tx)
    crewx.sweep(tx)


def advance(tx: Tx, seconds: float) -> None:
    """The jump is no sign that a connected client has died."""
    relay.excuse_silence(tx, seconds)
    crewx.excuse_silence(tx, seconds)
    tx.update(tx.workspace, clock_offset=tx.workspace.clock_offset + seconds)
    tx.enter(tx.workspace_id)
    sweep(tx)


def resume(tx: Tx, is_gone: Callable[[str], bool] = lambda _: True) -> None:
    """The sockets with such connection ids are no more, and nobody may be waiting for the workspace's timers."""
    relay.forget_sockets(tx, is_gone)
    sweep(tx)
