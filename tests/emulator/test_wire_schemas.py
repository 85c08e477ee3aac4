"""The official clients' own wire data. The `wire` fixture checks what the emulator sends in every other test."""

import json

import pytest

from relay_sdk.fleet import define_node, on_message
from relay_sdk.wire import frames
from support import eventually, need, schemas


@pytest.fixture(autouse=True)
def _wire_data():
    need(schemas.FOLDER.is_dir(), "the official wire data, in RELAYLAB_WIRE_DIR")


def test_each_client_vector_is_accepted(api):
    vectors = {path.stem: json.loads(path.read_text()) for path in (schemas.FOLDER / "frames").glob("*.json")}
    from_clients = {name: frame for name, frame in vectors.items() if frame["type"] in frames.CLIENT_FRAMES}
    assert len(from_clients) >= 9
    register = from_clients.pop("node.register")
    socket = api.node(register["name"], node_id=register["node_id"]).socket()
    # The inventory's agent ids are another engine's, so it goes before an agent has one of its names.
    for name in sorted(from_clients, key=lambda name: (name != "inventory.sync", name == "node.deregister")):
        for frame in (register, from_clients[name]):
            socket.connection.send(json.dumps(frame))
        assert socket.arrived("error") == [], name


def test_the_check_catches_a_key_too_many():
    assert schemas.problems("server-frames", frames.reply("1", {})) == []
    assert schemas.problems("server-frames", frames.reply("1", {}) | {"extra": 1})
    assert schemas.problems("stream-events", {"type": "member.joined", "channel": None, "agent_name": "a"})


def test_our_node_sends_what_the_oldest_engine_takes(relay_workspace, wire):
    capabilities = {"ok": lambda: 1, "bad": lambda: 1 / 0}
    node = define_node(name="n", capabilities=capabilities, triggers=[on_message("ok")], repo_paths={"a/b": "/srv/b"})
    served = relay_workspace.serve(node)
    for action in capabilities:
        relay_workspace.invoke(action)
    served.stop()
    eventually(lambda: any("node.deregister" in text for text in wire.received))  # which gets no answer
    sent = [json.loads(text) for text in wire.received]
    assert {frame["type"] for frame in sent} == {"node.register", "node.heartbeat", "action.result", "node.deregister"}
    for frame in sent:
        frame.pop("load_reported", None)  # sent only to an engine whose register reply shows that it knows the key
        assert schemas.problems("client-frames", frame) == []
