"""hypothesis on the node socket: each frame is taken or refused, and the socket goes on working."""

import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay_sdk.wire.frames import CLIENT_FRAMES
from support.furniture import furnish
from support.spoiling import damaged, examples, spoiled


@pytest.mark.slow
@pytest.mark.relay_profiles("compatible", "engine-6.0")
def test_no_frame_fails_the_server_or_the_socket(relay_workspace, relay_profile, api, caplog):
    relay_workspace.set_profile(relay="compatible")
    made = furnish(api, "word")
    relay_workspace.set_profile(relay=relay_profile)
    node, invocation = made.callers["N"], made.ids["invocations"]
    socket, provider = node.socket(), {"name": "fuzzed", "instance_id": "1"}
    offer = [
        {"name": "a", "global": True, "queue": True, "metadata": {"k": 1}},
        {"name": "spawn:x", "kind": "capacity"},
    ]
    about = {"name": "builder", "node_id": node.id, "provider": provider, "capabilities": offer, "max_agents": 5}
    entry = {"agent_id": made.bob.id, "name": "bob", "invocation_id": invocation, "session_ref": "s"}
    valid = {
        "node.register": about | {"tags": ["repo:a/b"], "version": "1"},
        "node.heartbeat": about | {"active_agents": 1, "handlers_live": True, "load": 0.5},
        "node.deregister": {"provider": provider},
        "node.spawn": {"input": {"name": "child", "cli": "x", "verify_ready": True, "target_node": "builder"}},
        "agent.register": {"name": "worker", "invocation_id": invocation, "session_ref": "s"},
        "agent.deregister": {"agent_id": made.bob.id, "name": "bob"},
        "inventory.sync": {"agents": [entry]},
        "delivery.ack": {"agent": "bob", "up_to_seq": 1},
        "action.result": {"invocation_id": invocation, "output": {"a": [1]}},
    }
    assert valid.keys() == CLIENT_FRAMES.keys()
    whole = [{"v": 1, "type": type, "id": "fuzz", **fields} for type, fields in valid.items()]
    texts = st.sampled_from(whole).flatmap(spoiled).map(json.dumps)
    noise = texts.flatmap(lambda text: damaged(text.encode())).map(lambda data: data.decode(errors="replace"))

    @examples(400)
    @given(st.lists(texts | texts | noise | st.binary(max_size=9), min_size=1, max_size=4))
    def check(frames):
        socket.register("a", provider="fuzzed", instance="1")
        for frame in frames:
            socket.connection.send(frame)
        assert socket.ask("inventory.sync", agents=[])["type"] in ("reply", "error")
        socket.unread.clear()
        api.get("/v1/nodes")

    check()
    relay_workspace.clock.advance(10**6)
    assert [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR] == []
