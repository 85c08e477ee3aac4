import pytest

from relay_sdk.fleet import ServeOptions, Workspace, define_node, spawn
from support import processes_in


@pytest.fixture
def serve(relay_workspace, folder):
    """Serves one harness from `folder`. When the test ends, the node must leave nothing behind."""
    served = []

    def serve(harness="scripted", *, name="n", max_agents=None, repo_paths=None, options=(), **spawning):
        capabilities = {f"spawn:{harness}": spawn(harness, **{"cwd": folder} | spawning)}
        node = define_node(name=name, capabilities=capabilities, max_agents=max_agents, repo_paths=repo_paths)
        served.append(relay_workspace.serve(node, options=ServeOptions(**{"grace_seconds": 0.1} | dict(options))))
        return served[-1]

    yield serve
    for node in served:
        node.stop()
    assert processes_in(folder) == []
    assert list(relay_workspace.connection.home.glob("workers/*")) == []


@pytest.fixture
async def client(relay_workspace):
    async with Workspace(relay_workspace.connection) as client:
        yield client


@pytest.fixture
def ask(relay_workspace):
    def ask(text, name="w1"):
        relay_workspace.post(f"@{name}", text)
        return relay_workspace.wait_for_message(f"@{name}", sender=name).text

    return ask
