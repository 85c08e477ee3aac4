from pathlib import Path

import pytest
from release_bot import node

from broker_emulator.testing import call_handler
from relay_sdk.fleet import SpawnUnconfirmed


@pytest.fixture
def workspace(relay_workspace):
    relay_workspace.seed(Path(__file__).with_name("seed.toml"))
    relay_workspace.serve(node)
    return relay_workspace


def test_the_handler_alone():
    call = call_handler(node, "release", message="ship api 1.4.0")
    assert call.output == {"tag": "api-v1.4.0"}
    assert [message.text for message in call.messages] == ["Released api-v1.4.0"]


@pytest.mark.relay_profiles("compatible", "engine-12")
def test_a_message_fires_the_trigger(workspace):
    workspace.post("#deploys", "ship api 1.4.0")
    assert workspace.wait_for_invocation("release").output == {"tag": "api-v1.4.0"}


def test_a_lost_response_releases_once(workspace):
    workspace.faults.add("drop_response", path="*/invoke", times=1)
    assert workspace.invoke("release", {"service": "web", "version": "2.0"}).output == {"tag": "web-v2.0"}
    assert [message.text for message in workspace.messages("#deploys")] == ["Released web-v2.0"]


def test_a_slow_spawn_is_confirmed_later(workspace):
    workspace.simulate_node("gpu-box", ["claude"], delay_ms=90_000)
    with pytest.raises(SpawnUnconfirmed):
        workspace.spawn("claude", name="reviewer", timeout=0.2)
    workspace.clock.advance(90)
    assert workspace.wait_for_invocation("spawn").output["ready"] is True
