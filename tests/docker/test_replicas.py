"""The profile `postgres` of compose.yaml."""

import os
import re

import pytest

from support import eventually, need
from support.containers import Project, docker, documented, free_port, inspect

pytestmark = [pytest.mark.docker, pytest.mark.timeout(400)]


@pytest.fixture
def project(shell):
    image = os.environ.get("POSTGRES_IMAGE") or "postgres:17"
    need(docker("images", "--quiet", image), f"the image {image}, or `make docker-postgres`")
    project = Project(POSTGRES_IMAGE=image, RELAYLAB_PORT_A=str(free_port()), RELAYLAB_PORT_B=str(free_port()))
    shell.env |= project.env
    yield project
    print(project("--profile", "postgres", "logs", "--tail", 10))
    project.remove()


def test_a_node_on_one_replica_serves_callers_on_the_other_through_restarts(project, shell):
    def on(replica, *command):
        return shell.json("agent-relay", "fleet", *command, env=shell.env | project.variables(replica))

    def calls():
        return len(re.findall(r"through http://replica-b:8787 gave \{'ok': True", project("logs", "caller")))

    def served_again():
        before = calls()
        eventually(lambda: calls() >= before + 2, 90)

    assert '"suite": "across"' in shell.run("sh", "-ec", documented("Replicas on PostgreSQL")).stdout
    assert (calls() > 0, "Serving builder on http://replica-a:8787" in project("logs", "replica-node")) == (True, True)
    assert not any(inspect(project.container("postgres"))["NetworkSettings"]["Ports"].values())
    on("replica-a", "post", "general", "kept")
    key, nodes = (
        project.variables("replica-a")["RELAY_WORKSPACE_KEY"],
        re.findall(r"node_\d+", str(on("replica-b", "nodes"))),
    )
    assert nodes

    for service in ("replica-a", "postgres"):
        docker("kill", project.container(service))
        docker("start", project.container(service))
        served_again()

    project("--profile", "postgres", "down")
    project("--profile", "postgres", "up", "--no-build", "--wait", "caller")
    assert project.variables("replica-b")["RELAY_WORKSPACE_KEY"] == key
    assert re.findall(r"node_\d+", str(on("replica-b", "nodes"))) == nodes
    assert "'kept'" in str(on("replica-b", "messages", "general"))
