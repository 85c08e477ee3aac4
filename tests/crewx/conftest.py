import pytest

from support.crew import Crew


@pytest.fixture
def crew(api, relay_workspace):
    """The workspace's administrator."""
    return Crew(api, relay_workspace.user_token, f"/api/workspaces/{relay_workspace.slug}")


@pytest.fixture
def machine(crew):
    return crew.machine()


@pytest.fixture
def agent(crew, machine):
    return crew.agent(machine)
