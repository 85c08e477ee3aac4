import pytest


def statuses(workspace, ending):
    return [entry["status"] for entry in workspace.journal.entries(kind="request") if entry["path"].endswith(ending)]


def test_an_expired_lease_is_offered_again(relay_workspace, crewx_bridge):
    stuck = relay_workspace.faults.add("freeze", path="*/accept", times=1)
    start = crewx_bridge.start_agent(wait=False)
    relay_workspace.wait_until(lambda: relay_workspace.faults.hits(stuck))
    relay_workspace.clock.advance(31)
    relay_workspace.faults.remove(stuck)
    command = crewx_bridge.wait_for_command(start["command_id"])
    assert (command["state"], command["attempt"]) == ("succeeded", 2)
    assert len(relay_workspace.crewx.runs()) == 1


@pytest.mark.crewx_profiles("previous")
def test_an_older_server_answers_422_and_405(relay_workspace, crewx_bridge):
    assert crewx_bridge.start_agent()["state"] == "running"
    assert statuses(relay_workspace, "/heartbeat")[:2] == [422, 200]
    assert statuses(relay_workspace, "/outcome") == [405]
    assert statuses(relay_workspace, "/complete") == [200]
