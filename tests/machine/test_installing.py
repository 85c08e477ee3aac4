"""`install`, `login` and `service`, with stand-in managers that really run the generated file."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from broker_emulator.testing.control import Control
from support import eventually, need, subset

pytestmark = pytest.mark.slow

both_managers = pytest.mark.parametrize("manager", ["systemd", "launchd"])
CODE = r"approve the code (\S+)\."


@pytest.fixture
def second(relay_emulator, relay_workspace):
    """Another workspace, of the same administrator."""
    with (
        relay_emulator.workspace("second") as second,
        closing(Control(second.url, relay_emulator.admin_token)) as control,
    ):
        me = control.request("GET", "/api/me", relay_workspace.user_token)
        control.call("POST", f"/{second.id}/users", {"id": me["id"], "role": "admin"})
        yield second


def test_install_on_a_terminal_ends_with_an_agent_that_answers(computer, relay_workspace, second, folder, api):
    terminal = computer.on_terminal("install", "--url", relay_workspace.url)
    terminal.answer("Which folder", folder)
    link, code = terminal.shows(r"open (http\S+)"), terminal.shows(CODE)
    assert code in httpx.get(link, trust_env=False).text
    httpx.post(link, data={"user_code": code, "token": relay_workspace.user_token}, trust_env=False).raise_for_status()
    terminal.answer("Which workspace", "7")
    terminal.answer("Give a number from 1 to 2", "1")
    terminal.shows(r"The agent \S+ is running")
    assert (terminal.process.wait(10), "Lingering is off" in terminal.shown) == (0, True)
    assert computer.answer_to(computer.say("hello")) == ["echo: hello"]
    assert [each["name"] for each in computer.crewx.machines()[0]["folders"]] == [folder.name]

    before = (computer.config, computer.agent(), computer.json("service", "status"))
    assert "already enrolled" in computer.run("install").stdout
    assert (computer.config, computer.agent(), computer.json("service", "status")) == before

    first = api.with_token(computer.config.session.token)
    login = computer.shell.start("crewx-bridge", "login")
    computer.crewx.approve(login.prints(CODE))
    assert login.process.wait(20) == 0
    again = api.with_token(computer.config.session.token)
    assert [each.request("GET", "/api/me").status_code for each in (first, again)] == [401, 200]
    computer.run("logout")
    assert (again.request("GET", "/api/me").status_code, computer.config.enrollment) == (401, before[0].enrollment)
    subset(computer.json("status"), user=None, problems=[], active_runs=1)


def test_with_no_terminal_a_missing_answer_names_its_flag(computer, relay_workspace, second):
    assert "give --folder" in computer.run("install", "--url", relay_workspace.url, status=2).stderr
    assert "give --workspace" in computer.install(status=2).stderr
    assert "is in no workspace 'absent'" in computer.install("--workspace", "absent", status=1).stderr
    assert (computer.crewx.machines(), computer.config.enrollment) == ([], None)


def test_a_denied_sign_in_ends_the_install_and_the_environments_token_goes_nowhere_else(computer, relay_workspace):
    computer.shell.env |= {"CREWX_URL": "https://elsewhere.invalid", "CREWX_USER_TOKEN": relay_workspace.user_token}
    install = computer.shell.start("crewx-bridge", "install", "--url", relay_workspace.url, "--folder", ".")
    form = {"user_code": install.prints(CODE), "token": relay_workspace.user_token, "decision": "deny"}
    httpx.post(f"{relay_workspace.url}/device", data=form, trust_env=False)
    assert (install.process.wait(20), "was denied" in install.stderr) == (1, True)


def test_an_install_that_is_cut_off_at_each_step_makes_one_machine_and_one_agent(computer, relay_workspace):
    env = {"CREWX_URL": relay_workspace.url, "CREWX_USER_TOKEN": relay_workspace.user_token}
    relay_workspace.faults.add("drop_response", path="*/enroll", times=3)
    computer.install(status=1)
    relay_workspace.faults.add("drop_response", method="POST", path="*/agents", times=1)
    computer.install(status=1)
    computer.shell.env |= env
    for path in ("*/heartbeat", "*/start"):
        fault = relay_workspace.faults.add("freeze", path=path)
        install = computer.shell.start("crewx-bridge", "install")
        eventually(lambda fault=fault: relay_workspace.faults.hits(fault))
        install.end(signal.SIGKILL)
        relay_workspace.faults.clear()
    computer.install()
    assert (
        len(computer.crewx.machines()),
        [each["state"] for each in computer.crewx.call("GET", "/agents")["agents"]],
    ) == (1, ["running"])


def test_another_workspace_needs_replace_and_a_revoked_machine_is_mended(computer, relay_workspace, second):
    computer.install("--workspace", relay_workspace.slug)
    was, machine_id = computer.agent(), computer.config.enrollment.machine_id
    computer.crewx.call("DELETE", f"/machines/{machine_id}")
    computer.install()
    assert (computer.runs_again(was)["machine_id"], computer.config.enrollment.machine_id) == (machine_id, machine_id)
    assert "add --replace" in computer.install("--workspace", second.slug, status=1).stderr
    computer.install("--workspace", second.slug, "--replace")
    assert (computer.agent()["state"], second.crewx.call("GET", "/agents")["agents"][0]["state"]) == (
        "stopped",
        "running",
    )


@both_managers
def test_a_restart_brings_agents_back_with_their_messages_unless_told_not_to(computer, relay_workspace, manager):
    computer.shell.env["CREWX_BRIDGE_SERVICE_MANAGER"] = manager
    computer.install()
    was = computer.agent()
    unread = relay_workspace.faults.add("error", path="*/inbox")
    waiting = computer.say("not delivered yet")
    eventually(lambda: relay_workspace.faults.hits(unread))
    computer.run("service", "restart")
    relay_workspace.faults.clear()
    was = computer.runs_again(was)
    assert computer.answer_to(waiting) == ["echo: not delivered yet"]

    computer.run("service", "stop")
    assert "`crewx-bridge service start`" in computer.install(status=3).stderr
    computer.run("service", "start")
    computer.runs_again(was)
    computer.run("service", "restart", "--no-resume-runs")
    assert (computer.agent()["state"], computer.json("runs")["runs"]) == ("stopped", [])
    assert "already running" in computer.run("serve", status=1).stderr
    file = computer.service()[0]
    computer.run("service", "uninstall")
    assert (file.exists(), (computer.manager / "loaded").exists()) == (False, False)
    assert computer.json("service", "status", status=3)["installed"] is False


def test_no_resume_also_holds_after_a_stop_and_installing_again_starts_nothing(computer):
    computer.install("--adapter", "scripted")
    computer.run("service", "stop")
    computer.run("service", "restart", "--no-resume-runs")
    eventually(lambda: computer.agent()["diagnostic"])
    computer.install("--adapter", "scripted", "--agent-name", "laptop-agent")
    assert [run["active"] for run in computer.crewx.runs()] == [False, False]
    computer.crewx.call("POST", f"/agents/{computer.agent()['id']}/start")
    assert computer.answer_to(computer.say("hello")) == ["echo: hello"]


def test_no_resume_also_holds_for_the_runners_of_a_daemon_that_has_crashed(computer):
    computer.install()
    os.kill(computer.json("service", "status")["pid"], signal.SIGKILL)
    computer.run("service", "restart", "--no-resume-runs")
    eventually(lambda: computer.agent()["state"] == "stopped")
    assert [run["active"] for run in computer.crewx.runs()] == [False]


@both_managers
def test_awkward_paths_reach_the_service_exactly_and_no_secret_does(computer, tmp_path, fakes, manager):
    awkward = tmp_path / """a b %h $HOME & 'c' "d" \\n é"""
    awkward.mkdir()
    (awkward / "env").symlink_to(sys.prefix)
    (awkward / "bin").symlink_to(tmp_path / "bin")
    python, env = awkward / "env/bin/python", computer.shell.env
    computer.command = [python, "-m", "bridge"]
    env |= {
        "XDG_CONFIG_HOME": str(awkward / "config"),
        "PATH": f"{awkward / 'bin'}{os.pathsep}.{os.pathsep}{env['PATH']}",
    }
    env |= {
        "CREWX_BRIDGE_SERVICE_MANAGER": manager,
        "OPENAI_API_KEY": "a-secret",
        "HTTPS_PROXY": "http://me:a-secret@proxy",
    }
    assert "OPENAI_API_KEY" in computer.install("--adapter", "pi").stderr
    assert computer.answer_to(computer.say("hello")) == ["turn 1: 5 characters"]
    file, argv, variables = computer.service()
    assert argv[-5:] == [str(python), "-P", "-m", "bridge", "serve"]
    assert (variables["XDG_CONFIG_HOME"], variables["PATH"]) == (
        env["XDG_CONFIG_HOME"],
        env["PATH"].replace(":.:", ":"),
    )
    assert (re.search("a-secret|crw[ub]_", file.read_text()), file.stat().st_mode & 0o022) == (None, 0)


@pytest.mark.parametrize("name", ["plain", "a b %h & é", """$HOME 'c' "d" \\n *"""])
def test_the_unit_passes_systemds_own_check(computer, tmp_path, name):
    analyze = need(shutil.which("systemd-analyze"), "systemd-analyze")
    (tmp_path / name).symlink_to(sys.prefix)
    computer.command = [tmp_path / name / "bin/python", "-m", "bridge"]
    computer.shell.env["XDG_CONFIG_HOME"] = str(tmp_path / f"{name} config")
    computer.run("enroll", "--url", computer.workspace.url, "--code", computer.crewx.enrollment_code())
    computer.run("service", "install")
    env = {"XDG_RUNTIME_DIR": str(computer.manager), "HOME": str(tmp_path), "SYSTEMD_LOG_LEVEL": "warning"}
    done = subprocess.run([analyze, "--user", "verify", computer.service()[0]], env=env, capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "crewx" in line]) == (0, []), done.stderr


@pytest.mark.parametrize(
    ("manager", "words"),
    [("systemd", "Failed to connect to bus"), ("none", "no systemd here"), ("launchd", "no desktop session")],
)
def test_with_no_service_manager_the_enrollment_stays_and_the_foreground_is_offered(computer, manager, words):
    computer.shell.env["CREWX_BRIDGE_SERVICE_MANAGER"] = manager
    (computer.tools / "systemctl").unlink() if manager == "none" else (computer.manager / "no-manager").touch()
    said = computer.install(status=3).stderr
    assert (words in said, "`crewx-bridge serve`" in said, words in computer.run("doctor", status=1).stdout) == (
        True,
        True,
        True,
    )
    daemon = computer.shell.start("crewx-bridge", "serve")
    assert computer.answer_to(computer.say("hello")) == ["echo: hello"]
    assert daemon.end(signal.SIGINT) == 0


def test_doctor_and_status_name_lingering_and_another_installation(computer, tmp_path):
    computer.install()
    assert "loginctl enable-linger" in computer.run("doctor").stdout
    (computer.manager / "linger").touch()
    assert "linger" not in computer.run("doctor").stdout.replace(str(tmp_path), "")
    assert {call.split()[1] for call in computer.calls() if call.startswith("loginctl")} == {"show-user"}
    (tmp_path / "other").symlink_to(sys.prefix)
    computer.command = [tmp_path / "other/bin/python", "-m", "bridge"]
    (problem,) = computer.json("status", status=3)["problems"]
    assert (str(Path(sys.executable).parent) in problem, str(computer.command[0]) in problem) == (True, True)
    computer.run("service", "install")
    assert computer.json("status")["daemon"]["python"] == str(computer.command[0])


def test_a_service_that_gets_no_heartbeat_through_has_not_started(computer, relay_workspace):
    relay_workspace.faults.add("error", path="*/heartbeat")
    assert (
        "has had no heartbeat from the service. The heartbeat failed. HTTP 503"
        in computer.install("--timeout", "10", status=1).stderr
    )


def test_a_copy_in_a_tools_cache_is_warned_of(computer, tmp_path):
    (cache := tmp_path / ".cache/uv/archive-v0").mkdir(parents=True)
    (cache / "abc").symlink_to(sys.prefix)
    computer.command = [cache / "abc/bin/python", "-m", "bridge"]
    assert "breaks when that is pruned" in computer.install("--no-service").stderr


def test_the_emulators_own_commands_approve_a_sign_in(computer):
    emulator = computer.shell.serve("--db", ":memory:", "--crewx-profile", "previous")
    install = computer.shell.start("crewx-bridge", "install", "--url", emulator.url, "--folder", ".", "--no-service")
    computer.shell.run("broker-emulator", "approve", install.prints(CODE))
    assert install.process.wait(20) == 0
    computer.run("serve", "--once")
    assert "/outcome 405" in computer.shell.run("broker-emulator", "journal").stdout


def test_an_editable_install_is_not_updated(computer):
    assert "editable install" in computer.run("update", "--check", status=1).stderr


def test_the_fixture_reads_and_changes_nothing_of_a_real_installation(computer, relay_workspace):
    computer.install()
    (computer.shell.project / "test_it.py").write_text(
        "def test_it(crewx_bridge):\n"
        "    assert crewx_bridge.start_agent()['state'] == 'running'\n"
        "    assert crewx_bridge.run('doctor').returncode == 0\n"
        "    assert crewx_bridge.run('service', 'install').returncode == 1\n"
    )

    def real():
        return computer.calls(), computer.config, computer.agent(), len(computer.crewx.machines())

    before = real()
    computer.shell.env |= {"CREWX_URL": relay_workspace.url, "CREWX_USER_TOKEN": relay_workspace.user_token}
    computer.shell.run("pytest", env=computer.shell.env | {"XDG_CONFIG_HOME": str(computer.home.path.parent.parent)})
    assert real() == before
