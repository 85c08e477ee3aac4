"""Past a limit there is a refusal that names it, and everyone else goes on. Limits on one body are tested with HTTP."""

import asyncio
import resource
import signal
import socket
from contextlib import ExitStack

import aiohttp
import psutil
import pytest
from websockets.exceptions import InvalidStatus

from broker_emulator.core import budget
from broker_emulator.relay.actions import invocations
from relay_sdk.fleet import discovery
from support import eventually, need
from support.api import Api


def test_too_many_sockets(api, monkeypatch):
    monkeypatch.setattr(budget, "MOST_SOCKETS", 2)
    first, _ = api.stream(), api.stream()
    with pytest.raises(InvalidStatus) as refused:
        api.stream()
    assert (refused.value.response.status_code, b"too_many_sockets" in refused.value.response.body) == (503, True)
    first.close()

    def opens():
        try:
            return api.stream()
        except InvalidStatus:
            return None

    eventually(opens)


def test_a_full_queue_refuses_until_it_drains_and_keeps_what_it_has(relay_workspace, api, alice, monkeypatch):
    monkeypatch.setattr(invocations, "MOST_QUEUED", 3)
    node = api.node("builder").provider({"name": "run", "queue": True})
    for _ in range(2):
        node.heartbeat(handlers_live=False)
        acks = [alice.invoke("run", node="builder")["invocation_id"] for _ in range(3)]
        assert alice.refusal("POST", "/v1/nodes/builder/actions/run/invoke") == (429, "queue_full")
        node.heartbeat()
        assert [frame["invocation_id"] for frame in node.arrived("action.invoke")] == acks
    assert len(relay_workspace.invocations()) == 6


def test_stalled_uploads_are_capped_together_and_small_requests_go_on(api, alice, monkeypatch):
    monkeypatch.setattr(budget, "MOST_WAITING_BYTES", 1_000_000)
    large = {"text": "x" * 3_000_000}
    with ExitStack() as stack:
        for _ in range(2):
            stalled = stack.enter_context(socket.create_connection(("127.0.0.1", int(api.url.rpartition(":")[2]))))
            stalled.sendall(
                b"POST /v1/agents HTTP/1.1\r\nhost: localhost\r\ncontent-length: 4000000\r\n\r\n" + b" " * 499_000
            )
        assert alice.refusal("POST", "/v1/channels/general/messages", large) == (503, "overloaded")
        alice.say("small")
    monkeypatch.setattr(budget, "MOST_WAITING_BYTES", 3_100_000)
    eventually(lambda: alice.request("POST", "/v1/channels/general/messages", large).is_success)


def test_slow_readers_are_capped_together_and_hold_up_nobody(relay_workspace, api, alice, monkeypatch):
    monkeypatch.setattr(budget, "MOST_WAITING_BYTES", 4_000_000)
    reader = api.stream()
    for _ in range(3):
        api.socket("/v1/ws", max_queue=1)
    for _ in range(40):
        sent = alice.say("x" * 500_000)
        assert reader.next("message.created")["message"]["id"] == sent["id"]
    eventually(lambda: len(relay_workspace.journal.entries(kind="socket", note="closed")) >= 2)


def test_a_full_disk_gives_an_error_and_corrupts_nothing(shell):
    """A limit on the size of files stands for it, since that needs no mount."""
    need(hasattr(psutil.Process, "rlimit"), "Linux")
    flags = ("--db", "emulator.db")
    emulator = shell.serve(*flags)
    key, process = discovery.every(shell.home)[0].api_key, psutil.Process(emulator.process.pid)
    with (api := Api(emulator.url, key)).stack:
        alice, stored = api.agent("alice"), []
        process.rlimit(resource.RLIMIT_FSIZE, (2_000_000, resource.RLIM_INFINITY))
        while (answer := alice.request("POST", "/v1/channels/general/messages", {"text": "x" * 50_000})).is_success:
            stored.append(answer.json()["data"]["id"])
        assert "Nothing was changed, because the database failed" in answer.json()["error"]["message"]
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        stored.append(alice.say("there is room again")["id"])
        emulator.end(signal.SIGKILL)
        listed = Api(shell.serve(*flags).url, key, api.stack).get("/v1/channels/general/messages", limit=100)
    assert ([each["id"] for each in reversed(listed)], len(stored) > 2) == (stored, True)


@pytest.mark.slow
def test_an_emulator_in_memory_stays_whole_and_bounded_under_long_polling(shell):
    emulator = shell.serve("--db", ":memory:")
    (found,), process = discovery.every(shell.home), psutil.Process(emulator.process.pid)

    async def poll(session, count):
        for _ in range(count):
            async with session.get("/v1/channels/general/messages") as answer:
                assert [each["text"] for each in (await answer.json())["data"]] == ["kept"]

    async def memory_after(requests):
        async with aiohttp.ClientSession(emulator.url, headers={"authorization": f"Bearer {found.api_key}"}) as session:
            await asyncio.gather(*(poll(session, requests // 20) for _ in range(20)))
        return process.memory_info().rss

    with (api := Api(emulator.url, found.api_key)).stack:
        api.agent("alice").say("kept")
        once_full, later = asyncio.run(memory_after(15_000)), asyncio.run(memory_after(45_000))
        journal = api.with_token(found.admin_token).request(
            "GET", f"/_emulator/workspaces/{found.workspace_id}/journal"
        )
    assert later - once_full < 4 * 2**20
    assert 49_000 < journal.json()["dropped"] < 51_000
