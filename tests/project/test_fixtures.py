"""The pytest plugin, and the emulator behind it."""

import sys
import threading

import psutil
import pytest

from broker_emulator.core.errors import EmulatorError
from broker_emulator.testing import Emulator
from relay_sdk.fleet import define_node, on_message

NODE = define_node(
    name="builder", capabilities={"run": lambda input: input}, triggers=[on_message("run", match="ship")]
)


@pytest.mark.slow
def test_eight_workers_each_get_their_own_emulator(shell):
    (shell.project / "test_ports.py").write_text(
        "import pathlib\n"
        "def test_it(relay_workspace, worker_id):\n"
        "    relay_workspace.post('#ops', worker_id)\n"
        "    assert [message.text for message in relay_workspace.messages('#ops')] == [worker_id]\n"
        "    pathlib.Path(worker_id).write_text(relay_workspace.url)\n"
    )
    shell.run("pytest", "-n", 8, "--dist", "each")
    assert len({file.read_text() for file in shell.project.glob("gw*")}) == 8
    assert not shell.home.exists()


def test_an_unrelated_run_imports_nothing_of_the_server(shell):
    (shell.project / "test_unrelated.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    assert 'broker_emulator.testing.plugin' in sys.modules\n"
        "    assert not {'broker_emulator.core', 'relay_sdk', 'fastapi', 'sqlalchemy', 'pydantic'} & set(sys.modules)\n"
    )
    shell.run("pytest")


def test_a_program_may_have_sqlmodel_tables_with_our_names(shell):
    program = (
        "from sqlmodel import Field, SQLModel\n"
        "class Message(SQLModel, table=True):\n"
        "    id: int = Field(primary_key=True)\n"
        "from broker_emulator.testing import Emulator\n"
        "with Emulator() as emulator:\n"
        "    print(emulator.workspace().post('#ops', 'fine').text, list(SQLModel.metadata.tables))\n"
    )
    assert shell.run(sys.executable, "-W", "error", "-c", program).stdout == "fine ['message']\n"


def test_the_fixtures_ignore_the_environment(relay_emulator, monkeypatch):
    for name in ("RELAY_BASE_URL", "RELAY_WORKSPACE_KEY", "RELAY_NODE_TOKEN", "RELAY_NODE_ID", "BROKER_EMULATOR_DB"):
        monkeypatch.setenv(name, "not for tests")
    with Emulator() as emulator, emulator.workspace() as workspace:
        workspace.serve(NODE)
        assert workspace.invoke("run", {"a": 1}).output == {"a": 1}


async def test_the_fixtures_work_in_an_async_test(relay_workspace):
    relay_workspace.serve(NODE)
    relay_workspace.post("#general", "ship")
    assert relay_workspace.wait_for_invocation("run").status == "completed"


def test_each_invocation_is_returned_once_and_a_failed_wait_shows_why(relay_workspace):
    relay_workspace.serve(NODE)
    relay_workspace.invoke("run")
    relay_workspace.post("#general", "Ship")
    relay_workspace.wait_until(lambda: relay_workspace.journal.entries(kind="trigger"))
    with pytest.raises(
        AssertionError, match=r"(?s)an invocation of 'run'.*Did not fire: the pattern is not in the text"
    ):
        relay_workspace.wait_for_invocation("run", timeout=0.05)


def test_waits_give_each_finished_one_in_order_past_a_slow_one_and_after_a_reset(relay_workspace, api):
    node = api.node("builder").provider("run")
    slow, *quick = [relay_workspace.invoke("run", wait=False).invocation_id for _ in range(25)]
    for id in quick:
        node.result({"invocation_id": id}, output=1)
    assert [relay_workspace.wait_for_invocation("run").invocation_id for _ in quick] == quick
    node.result({"invocation_id": slow}, output=1)
    assert relay_workspace.wait_for_invocation("run").invocation_id == slow
    with pytest.raises(AssertionError):
        relay_workspace.wait_for_invocation("run", timeout=0.01)
    relay_workspace.reset()
    relay_workspace.serve(NODE)
    relay_workspace.post("#general", "ship")
    assert relay_workspace.wait_for_invocation("run").status == "completed"


def test_a_wait_skips_nothing_when_an_id_comes_back_after_a_snapshot(relay_workspace, alice, tmp_path):
    def finish(**headers):
        ack = alice.post(
            "/v1/nodes/box/actions/spawn:claude/invoke?wait_ms=10000", {"input": {"name": "w"}}, headers=headers
        )
        return ack["invocation_id"]

    relay_workspace.simulate_node("box", outcome="fail")
    relay_workspace.save_snapshot(tmp_path / "snapshot")
    keyed = {"Idempotency-Key": "k"}
    assert [finish(**keyed), finish()] == [relay_workspace.wait_for_invocation().invocation_id for _ in "ab"]
    relay_workspace.load_snapshot(tmp_path / "snapshot")
    fresh, _ = finish(), finish(**keyed)
    assert relay_workspace.wait_for_invocation().invocation_id == fresh


def test_an_async_handler_is_told_not_to_block_its_own_loop(relay_workspace):
    async def handler():
        relay_workspace.post("#general", "x")

    relay_workspace.serve(define_node(name="n", capabilities={"run": handler}))
    assert "Use ctx.send_message" in relay_workspace.invoke("run").error


def test_a_stopped_emulator_leaves_no_thread_process_or_port(relay_emulator):
    def held():
        process = psutil.Process()
        threads = [thread for thread in threading.enumerate() if thread.name.startswith("relay")]
        return (
            set(threads),
            set(process.children()),
            {each.laddr for each in process.net_connections() if each.status == "LISTEN"},
        )

    before = held()
    with Emulator() as emulator:
        workspace = emulator.start().workspace()
        workspace.serve(NODE)
        workspace.post("#general", "ship")
        workspace.wait_for_invocation()
        port = emulator.url.rpartition(":")[2]
        with pytest.raises(EmulatorError, match=f"Port {port} "):
            Emulator(port=int(port)).start()
        assert all(now > then for now, then in zip(held(), before, strict=True))
    emulator.stop()
    assert held() == before
