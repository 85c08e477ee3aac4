import json
from contextlib import closing

import pytest

from bridge.state import config
from bridge.state.config import Policy
from bridge.state.journal import Journal
from broker_emulator.testing.control import Control
from support import processes_in
from support.computer import Computer


@pytest.fixture
def machine(relay_workspace, fakes, tmp_path, request):
    """Enrolled, with the fake harnesses, and not started. A test that asks for `proxy` is served through it."""
    relay_workspace.set_timers(claim_interval=0.02)
    url = request.getfixturevalue("proxy").url if "proxy" in request.fixturenames else None
    machine = relay_workspace.bridge(url=url)
    machine.env["PATH"] = str(tmp_path / "bin")

    def entries():
        with Journal(machine.home) as journal:
            return journal.everything()

    def misbehave(name, how):
        program = tmp_path / "bin" / name
        program.write_text(program.read_text().replace("FAKE_NAME", f"FAKE_START={how} FAKE_NAME"))

    machine.entries, machine.misbehave = entries, misbehave
    machine.json = lambda *arguments: json.loads(machine.run(*arguments, "--json").stdout)
    machine.pi = lambda name="agent": machine.create_agent(name, adapter="pi", permission="read_only")
    machine.set_policy = lambda **fields: config.change(machine.home, lambda _: {"policy": Policy(**fields)})
    machine.starts = lambda: [each for each in fakes() if each["cwd"].startswith(str(machine.folder))]
    yield machine
    machine.close()
    assert "Traceback" not in machine.log
    assert processes_in(machine.folder) == []


@pytest.fixture
def inject(relay_emulator, relay_workspace, machine):
    """Has the server send a command of the test's own making, and gives it once it is finished."""
    with closing(Control(relay_emulator.url, relay_emulator.admin_token)) as control:

        def inject(type, **fields):
            body = {"machine_id": machine.machine_id, "type": type, "fields": fields}
            return machine.wait_for_command(control.call("POST", f"/{relay_workspace.id}/commands", body)["id"])

        yield inject


@pytest.fixture
def computer(shell, relay_workspace, tmp_path):
    computer = Computer(shell, relay_workspace, tmp_path)
    yield computer
    computer.close()
