"""Each machine's queue of commands."""

from broker_emulator.core.effects import Wake
from broker_emulator.core.tx import Tx
from broker_emulator.crewx.tables import Command


def key(machine_id: str) -> str:
    return f"commands {machine_id}"


def wake(tx: Tx, machine_id: str) -> None:
    tx.emit(Wake(key(machine_id)))


def add(tx: Tx, type: str, machine_id: str, run_id: str | None, **values: object) -> Command:
    wake(tx, machine_id)
    return tx.insert(Command, id=f"cmd_{tx.new_id()}", type=type, machine_id=machine_id, run_id=run_id, **values)
