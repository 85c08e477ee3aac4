"""The demo workspace of compose.yaml, as one long-lived project that each test leaves working."""

import json
import re
import shlex
from collections import Counter
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from broker_emulator.testing.background import BackgroundLoop
from broker_emulator.testing.control import Control
from broker_emulator.testing.workspace import RelayWorkspace
from relay_sdk.fleet import BrokerUnreachable
from support import ROOT, eventually
from support.containers import CLIENT, Project, docker, documented, inspect

pytestmark = [pytest.mark.docker, pytest.mark.timeout(300)]

SERVICES = ["emulator", "admin", "builder", "librarian", "bridge"]
LEDGER_NODE = """
import asyncio
from pathlib import Path

from relay_sdk.fleet import action, define_node


async def hold(input):
    with Path("/tmp/ledger").open("a") as ledger:
        print(input["id"], file=ledger)
    while not Path("/tmp/gate").exists():
        await asyncio.sleep(0.02)
    return input["id"]


node = define_node(name="ledger", capabilities={"hold": action(hold, queue=True, timeout=250)})
"""


@pytest.fixture(scope="session")
def project():
    project = Project()
    yield project
    project.remove()  # pytest-docker would leave a project whose `up` has failed


@pytest.fixture(scope="session")
def docker_compose_command(project):
    return shlex.join(
        ["env", *(f"{name}={value}" for name, value in (CLIENT | project.env).items()), "docker", "compose"]
    )


@pytest.fixture(scope="session")
def docker_compose_file():
    return str(ROOT / "compose.yaml")


@pytest.fixture(scope="session")
def docker_compose_project_name(project):
    return project.name


@pytest.fixture(scope="session")
def docker_setup():
    return "up --no-build --wait --wait-timeout 120"


@pytest.fixture(scope="session")
def docker_cleanup():
    return None


def dashboard_link(project):
    return re.findall(r"Dashboard: (\S+)", project("logs", "admin"))[-1]


@pytest.fixture
def lab(docker_services, project, shell, tmp_path):
    """The demo's workspace, joined from this machine by the documented step and the printed link."""
    shell.env |= project.env
    env = project.variables("emulator")
    assert env["RELAY_BASE_URL"] == f"http://127.0.0.1:{docker_services.port_for('emulator', 8787)}"
    (admin_token,) = parse_qs(urlsplit(dashboard_link(project)).query)["token"]
    with closing(Control(env["RELAY_BASE_URL"], admin_token)) as control, closing(BackgroundLoop("lab")) as loop:
        (about,) = control.request("GET", "/api/me", env["CREWX_USER_TOKEN"])["workspaces"]
        keys = {"api_key": env["RELAY_WORKSPACE_KEY"], "user_token": env["CREWX_USER_TOKEN"]}
        lab = RelayWorkspace(control, loop, about | keys, tmp_path / "lab")
        lab.admin_token = admin_token
        yield lab
        loop.run(lab._client.close())  # `lab.close()` would delete the workspace
    print(project("logs", "--tail", 15))


@pytest.fixture
def ledger(lab, project, shell):
    """The container of a node that was mounted as the docs say. Its handler notes each call, and waits for a gate."""
    (shell.project / "my_node.py").write_text(LEDGER_NODE)
    (shell.project / "my_node.py").chmod(0o644)
    running = shell.start("sh", "-c", f"exec {documented('A node of your own')}")
    running.prints("Serving ledger", timeout=60)
    yield project.container("node")
    docker("stop", project.container("node"))
    assert running.process.wait(30) == 0


def soon(condition):
    """Also while the emulator is away."""
    __tracebackhide__ = True

    def met():
        try:
            return condition()
        except BrokerUnreachable:
            return None

    return eventually(met, 90)


def helper(lab):
    return lab.crewx.call("GET", "/agents")["agents"][-1]


def say(lab, text):
    return lab.crewx.call("POST", f"/agents/{helper(lab)['id']}/messages", {"text": text})["id"]


def answers(lab, id):
    return soon(lambda: [each["text"] for each in lab.crewx.messages(helper(lab)["id"]) if each["in_reply_to"] == id])


def passes(lab, suite):
    return soon(lambda: [each for each in lab.messages("#deploys") if each.text == f"The {suite} suite passed."])


def identities(lab):
    return {
        "nodes": {each.name: each.id for each in lab.nodes() if each.name in SERVICES},
        "triggers": sorted(each.id for each in lab.triggers()),
        "machines": [(each["id"], [folder["id"] for folder in each["folders"]]) for each in lab.crewx.machines()],
        "agents": [each["id"] for each in lab.crewx.call("GET", "/agents")["agents"]],
    }


class Work:
    """A held call, a trigger's firing and a message for the Bridge's agent, each of which must happen exactly once."""

    def __init__(self, lab, ledger):
        self.lab, self.ledger, self.calls, self.messages = lab, ledger, {}, {}
        self.before = identities(lab), helper(lab)["run_id"]

    def ran(self):
        return docker("exec", self.ledger, "sh", "-c", "touch /tmp/ledger; cat /tmp/ledger").split()

    def add(self, id, *, seconds=0):
        self.messages[id] = say(self.lab, f"!slow {seconds} {id}")
        self.lab.post("#deploys", f"ship {id}")
        self.calls[id] = self.lab.invoke("hold", {"id": id}, wait=False).invocation_id

    def begin(self, id):
        """Returns with the call in its handler, and a slow turn asked of the agent."""
        self.add(id, seconds=4)
        passes(self.lab, id)
        eventually(lambda: id in self.ran())

    def open_the_gate(self):
        docker("exec", self.ledger, "touch", "/tmp/gate")

    def check(self):
        def outputs():
            ours = [each for each in self.lab.invocations("hold") if each.invocation_id in self.calls.values()]
            return all(each.finished for each in ours) and {each.output: each.invocation_id for each in ours}

        assert soon(outputs) == self.calls
        for id in self.calls:  # all of it, before looking for repeats
            answers(self.lab, self.messages[id]), passes(self.lab, id)
        self.lab.post("#deploys", f"ship after_{id}")
        assert (answers(self.lab, say(self.lab, "last")), len(passes(self.lab, f"after_{id}"))) == (["echo: last"], 1)
        for id in self.calls:
            assert (answers(self.lab, self.messages[id]), len(passes(self.lab, id))) == ([f"echo: {id}"], 1)
        assert Counter(self.ran()) == Counter(self.calls.keys())
        assert (identities(self.lab), helper(self.lab)["run_id"]) == self.before


def test_the_demo_story(lab, project, shell):
    assert helper(lab)["state"] == "running"
    repositories = {each.name: [tag for tag in each.tags if tag.startswith("repo:")] for each in lab.nodes()}
    assert (repositories["builder"], repositories["librarian"]) == (["repo:acme/api"], ["repo:acme/handbook"])
    shown = shell.run("sh", "-ec", documented("Docker")).stdout
    for expected in (f"http://127.0.0.1:{project.port}/?token=", "Nothing is released on a Friday", "Fired"):
        assert expected in shown
    assert [each.agent_name for each in passes(lab, "unit")] == ["builder"]
    lab.post("@reader", "hello")
    assert lab.wait_for_message("@reader", sender="reader", timeout=60).text == "echo: hello"
    assert "scripted" in docker("top", project.container("librarian"))
    lab.release("reader")
    lab.post("#general", "look up roll back")
    assert lab.wait_for_message("#general", sender="librarian").text.startswith("incidents.md: Roll back first")
    assert answers(lab, say(lab, "hello from CrewX")) == ["echo: hello from CrewX"]


def test_each_service_is_confined_and_has_only_its_own_keys(lab, project):
    secrets = {"admin": lab.admin_token, "user": lab.user_token, "workspace": lab.api_key}
    readable, published = {}, {}
    for service in SERVICES:
        about = inspect(id := project.container(service))
        everything = "find /data /keys /tmp -type f -exec cat {} + | tr -cd '[:print:]'; cat /proc/[0-9]*/environ; true"
        seen = docker("exec", id, "sh", "-c", everything) + json.dumps(about)
        readable[service] = [name for name, secret in secrets.items() if secret in seen]
        published[service] = [
            each["HostIp"] for port in about["NetworkSettings"]["Ports"].values() for each in port or []
        ]
        assert (docker("exec", id, "id", "-u"), about["HostConfig"]["ReadonlyRootfs"]) == ("10001", True)
    assert readable == dict(zip(SERVICES, [[*secrets], [*secrets], ["workspace"], ["workspace"], []], strict=True))
    assert published == {service: [] for service in SERVICES} | {"emulator": ["127.0.0.1"]}
    assert project("exec", "-T", "bridge", "ls", "-A", "/keys/bridge") == ""


def test_a_link_works_for_the_client_that_got_it_and_there_is_no_way_out(lab, project):
    follow = (
        "import httpx, sys; client = httpx.Client(trust_env=False);"
        "link = client.post(sys.argv[1] + '/api/auth/device/code').json()['verification_uri_complete'];"
        "print(link.partition('?')[0], client.get(link).status_code)"
    )
    inside = project("exec", "-T", "bridge", "python", "-c", follow, "http://emulator:8787")
    assert inside == "http://emulator:8787/device 200"
    with httpx.Client(trust_env=False) as client:
        link = client.post(f"{lab.url}/api/auth/device/code").json()["verification_uri_complete"]
        assert (link.partition("?")[0], client.get(link).status_code) == (
            f"http://127.0.0.1:{project.port}/device",
            200,
        )
    for service in SERVICES[1:]:
        (network,) = inspect(project.container(service))["NetworkSettings"]["Networks"]
        assert docker("network", "inspect", "--format={{.Internal}}", network) == "true"


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_the_emulators_container_restarts_with_work_under_way(lab, ledger, project, end):
    work = Work(lab, ledger)
    work.begin(f"before_{end}")
    project(end, "emulator")
    assert inspect(project.container("emulator"))["State"]["ExitCode"] == {"stop": 0, "kill": 137}[end]
    work.open_the_gate()
    project("start", "emulator")
    soon(lambda: {each.name for each in lab.nodes() if each.live} >= {"builder", "ledger"})
    work.add(f"since_{end}")
    work.check()


def test_nodes_and_the_bridge_are_cut_off_until_they_notice_and_come_back(lab, ledger, project):
    work = Work(lab, ledger)
    work.begin("before_the_cut")
    cut = {project.container("builder"): "lab", project.container("bridge"): "lab", ledger: "default"}
    for container, network in cut.items():
        docker("network", "disconnect", f"{project.name}_{network}", container)
    try:
        work.open_the_gate()
        work.add("during_the_cut")
        eventually(lambda: all(inspect(each)["State"]["Health"]["Log"][-1]["ExitCode"] for each in cut), 60)
        assert [each.finished for each in lab.invocations("hold")[-2:]] == [False, False]
    finally:
        for container, network in cut.items():
            docker("network", "connect", f"{project.name}_{network}", container)
    work.check()


def test_down_and_up_keeps_the_data_and_enrolls_nothing_twice(lab, project):
    lab.post("#deploys", "ship kept")
    passes(lab, "kept")
    before, link, run = identities(lab), dashboard_link(project), helper(lab)["run_id"]
    enrollments = lab.journal.entries(path="/api/bridge/enroll"), lab.journal.entries(method="POST", path="/v1/nodes")
    assert all(enrollments)
    project("stop")
    assert [inspect(project.container(each))["State"]["ExitCode"] for each in SERVICES] == [0] * len(SERVICES)
    project("down")
    project("up", "--no-build", "--wait")

    # Healthy means ready, so nothing here waits before it asks.
    assert lab.invoke("run:test", {"suite": "again"}).output == {"ok": True, "suite": "again"}
    assert (helper(lab)["state"], helper(lab)["run_id"] != run) == ("running", True)
    assert (identities(lab), dashboard_link(project), len(passes(lab, "kept"))) == (before, link, 1)
    assert lab.journal.entries(path="/api/bridge/enroll") == enrollments[0]
    assert lab.journal.entries(method="POST", path="/v1/nodes") == enrollments[1]
    assert answers(lab, say(lab, "still there?")) == ["echo: still there?"]


@pytest.mark.parametrize("loss", ["its volume", "its enrollment"])
def test_a_bridge_that_has_lost_something_enrolls_again(lab, project, loss):
    was = helper(lab)
    project("rm", "--stop", "--force", "admin", "bridge")
    if loss == "its volume":
        docker("volume", "rm", f"{project.name}_bridge")
    else:
        lab.crewx.call("DELETE", f"/machines/{was['machine_id']}")
    project("up", "--no-build", "--wait")
    assert (helper(lab)["machine_id"] == was["machine_id"]) is (loss == "its enrollment")
    assert answers(lab, say(lab, "hello")) == ["echo: hello"]


def test_a_restart_furnishes_a_workspace_that_has_been_reset(lab, project):
    lab.reset()
    project("restart")
    project("up", "--no-build", "--wait")
    assert [len(each) for each in identities(lab).values()] == [2, 2, 1, 1]
    lab.post("#deploys", "ship afresh")
    assert (len(passes(lab, "afresh")), answers(lab, say(lab, "hello"))) == (1, ["echo: hello"])
