"""The image by itself, and `EmulatorContainer` on it."""

import gc
import socket

import pytest

from broker_emulator.core.errors import EmulatorError
from broker_emulator.testing import container
from broker_emulator.testing.container import EmulatorContainer
from support import eventually, pages
from support.containers import IMAGE, docker, documented, inspect

pytestmark = [pytest.mark.docker, pytest.mark.timeout(300)]


@pytest.fixture(autouse=True)
def _no_leaks():
    """An unclosed socket then fails the test that left it, and not a later one."""
    yield
    gc.collect()


@pytest.fixture
def run():
    started = []

    def run(*arguments):
        started.append(docker("run", "--detach", "--network=none", *arguments))
        return started[-1]

    yield run
    docker("rm", "--force", *started)


@pytest.fixture
def derived(tmp_path):
    """Makes an image with another command."""
    made = []

    def derive(command):
        (tmp_path / "context").mkdir()
        (tmp_path / "context/Dockerfile").write_text(f"FROM {IMAGE}\nCMD {command}\n")
        made.append(docker("build", "--quiet", "--force-rm", "--network=none", tmp_path / "context"))
        return made[-1]

    yield derive
    docker("rmi", *made)


def health(id):
    return inspect(id)["State"]["Health"]


def test_it_is_unprivileged_becomes_healthy_and_stops_cleanly_as_process_1(run):
    id = run("--env=BROKER_EMULATOR_PORT=9000", IMAGE)
    eventually(lambda: health(id)["Status"] == "healthy", 60)
    assert "broker-emulator\0serve" in docker("exec", id, "cat", "/proc/1/cmdline")
    assert docker("exec", id, "stat", "--format=%u", "/proc/1") == "10001"
    docker("exec", id, "python", "-c", "import psycopg")
    docker("stop", id)
    assert inspect(id)["State"]["ExitCode"] == 0
    assert "emulator.db-wal" not in docker("diff", id)


def test_the_health_check_fails_where_nothing_serves(run):
    id = run(IMAGE, "sleep", "300")
    check = eventually(lambda: health(id)["Log"], 60)[0]
    assert (check["ExitCode"], "refused" in check["Output"]) == (1, True)


def test_the_container_is_published_on_loopback_and_removed():
    with EmulatorContainer(IMAGE) as emulator, emulator.workspace() as workspace:
        id = emulator.container.get_container_id()
        (published,) = inspect(id)["NetworkSettings"]["Ports"]["8787/tcp"]
        assert workspace.url == "http://{HostIp}:{HostPort}".format(**published)
        assert published["HostIp"] == "127.0.0.1"
    emulator.stop()
    assert docker("ps", "--all", "--quiet", f"--filter=id={id}") == ""


def test_the_documented_script(shell):
    script = documented("Tests against the container")
    shell.run("sh", "-ec", script.replace("EmulatorContainer()", f"EmulatorContainer({IMAGE!r})"))


def test_one_option_runs_a_users_tests_against_the_container(shell):
    files = [*pages.write_python_examples("README.md", shell.project)]
    files += pages.write_python_examples("docs/testing.md", shell.project)
    (shell.project / "test_where.py").write_text(
        "def test_where(relay_emulator):\n    assert relay_emulator.container.exec('id -u').output == b'10001\\n'\n"
    )
    tests = [each.name for each in files if each.name.startswith("test_")]
    assert len(tests) >= 3
    shell.run("pytest", f"--relay-container={IMAGE}", "test_where.py", *tests)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("echo no good && exit 7", r"(?s)exited with status 7.*no good"),
        ("exec sleep 300", "did not answer .* within 5 s"),
    ],
)
def test_a_container_that_does_not_serve_is_explained_and_removed(derived, command, words):
    emulator = EmulatorContainer(image := derived(command), timeout=5 if "sleep" in command else 60)
    with pytest.raises(EmulatorError, match=words):
        emulator.start()
    assert docker("ps", "--all", "--quiet", f"--filter=ancestor={image}") == ""


def test_the_default_image_is_never_pulled(monkeypatch):
    monkeypatch.setattr(container, "DEFAULT_IMAGE", absent := "127.0.0.1:1/relaylab:absent")
    with pytest.raises(EmulatorError, match="`make docker-image`"):
        EmulatorContainer(absent).start()


def test_no_engine_and_no_cleaner_are_explained(shell, tmp_path):
    """In a process of its own, since testcontainers and Docker's library leave a socket open when these fail."""
    script = (
        "from broker_emulator.core.errors import EmulatorError\n"
        "from broker_emulator.testing import EmulatorContainer\n"
        f"try: EmulatorContainer({IMAGE!r}).start()\n"
        "except EmulatorError as error: print(error)"
    )
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        shell.env["RYUK_CONTAINER_IMAGE"] = "{}:{}/ryuk:1".format(*closed.getsockname())
        del shell.env["TESTCONTAINERS_RYUK_DISABLED"]
        assert "TESTCONTAINERS_RYUK_DISABLED=true" in shell.run("python", "-c", script).stdout
    shell.env["DOCKER_HOST"] = f"unix://{tmp_path}/absent.sock"
    assert "No Docker engine answers" in shell.run("python", "-c", script).stdout
