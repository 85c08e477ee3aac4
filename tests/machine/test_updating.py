"""Real updates, between versions that are built here, in real environments."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, eventually, need, subset
from support.programs import BIN

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

VERSIONS = ("1.0", "1.1", "1.2")
"""The daemon of the last never reports."""


def run(*command, **options):
    subprocess.run([*map(str, command)], check=True, **options)


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A git repository with a tag for each version, and each one's wheel."""
    need(shutil.which("git"), "git")
    root = tmp_path_factory.mktemp("releases")
    source = root / "source"
    for name in ("bridge", "broker_emulator", "relay_sdk"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    git = ["git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    run(*git, "init", "-q")
    for version in VERSIONS:
        file, beats = source / "relay_sdk/wire/version.py", source / "bridge/daemon/heartbeats.py"
        file.write_text(re.sub(r'VERSION = ".*"', f'VERSION = "{version}"', file.read_text()))
        if version == VERSIONS[-1]:
            beats.write_text(beats.read_text().replace('"POST", "heartbeat"', '"POST", "nowhere"'))
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", root, source)
        for step in (["add", "."], ["commit", "-qm", version], ["tag", f"v{version}"]):
            run(*git, *step)
    return root


@pytest.fixture
def publish(built, tmp_path, computer):
    """Puts a wheel where the installation came from. The installers get this machine's way to its package index."""
    computer.shell.env |= {
        name: value for name, value in os.environ.items() if re.match(r"(?i)PIP_|UV_|SSL_|\w+_proxy", name)
    }
    computer.shell.env |= dict.fromkeys(("PIP_CONSTRAINT", "UV_CONSTRAINT"), str(ROOT / "constraints.txt"))
    computer.shell.env["PATH"] = f"{computer.tools}"
    for program in (BIN / "pipx", BIN / "uv", shutil.which("git")):
        (computer.tools / Path(program).name).symlink_to(program)
    (wheels := tmp_path / "wheels of mine").mkdir()
    return lambda version: Path(shutil.copy(next(built.glob(f"relaylab-{version}-*.whl")), wheels))


def version_at_server(computer):
    return computer.crewx.machines()[0]["version"]


def in_a_venv(computer, folder, requirement):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--quiet", requirement, env=computer.shell.env)
    computer.command = [folder / "bin/crewx-bridge"]


def test_with_pip_from_wheels_forwards_and_back_and_through_failures(computer, publish, tmp_path, relay_workspace):
    in_a_venv(computer, tmp_path / "env", publish("1.0"))
    computer.install()
    assert "nothing to update" in computer.run("update").stdout
    publish("1.1")
    assert computer.json("update", "--check") == {"current": "1.0", "target": "1.1", "versions": ["1.0", "1.1"]}
    assert "give --yes" in computer.run("update", status=2).stderr
    assert "There is no version '3'" in computer.run("update", "--to", "3", status=1).stderr
    was, terminal = computer.agent(), computer.on_terminal("update")
    terminal.answer("Replace 1.0 with 1.1", "y")
    terminal.shows(r"1\.1 is installed\.")
    was = computer.runs_again(was)
    assert (version_at_server(computer), "RUN" in terminal.shown) == ("1.1", True)
    assert computer.answer_to(computer.say("hello")) == ["echo: hello"]

    publish("1.2")
    said = computer.run("update", "--yes", "--timeout", "20", status=1).stderr  # the way back has as long
    assert ("no heartbeat" in said, "1.1 is installed and running again" in said) == (True, True)
    was = computer.runs_again(was)
    publish("1.2").write_bytes(b"cut short")
    pid = computer.json("service", "status")["pid"]
    assert "1.1 is still installed" in computer.run("update", "--yes", status=1).stderr
    subset(computer.json("service", "status"), pid=pid, version="1.1")

    stuck = relay_workspace.faults.add("error", path="*/outcome")
    about = {key: was[key] for key in ("machine_id", "folder_id", "permission")}
    refused = computer.crewx.call("POST", "/agents", {"name": "z", "adapter": "unknown", **about})["id"]
    command = computer.crewx.call("POST", f"/agents/{refused}/start")["command_id"]
    eventually(lambda: relay_workspace.faults.hits(stuck))
    computer.run("update", "--yes", "--to", "1.0")
    assert (version_at_server(computer), computer.crewx.command(command)["outcome"]) == ("1.0", None)
    relay_workspace.faults.clear()
    assert eventually(lambda: computer.crewx.command(command)["outcome"])["diagnostic"]["code"] == "adapter_not_allowed"
    was = computer.runs_again(was)

    (damaged,) = tmp_path.glob("env/lib/*/site-packages/bridge/runner/life.py")
    damaged.unlink()
    computer.run("update", "--yes", "--repair", "--to", "1.0")
    assert (damaged.exists(), computer.runs_again(was)["state"]) == (True, "running")


def test_with_pip_from_a_git_tag_and_beside_another_installation(computer, publish, built, tmp_path):
    in_a_venv(computer, tmp_path / "other", publish("1.0"))
    computer.install()
    in_a_venv(computer, tmp_path / "env", f"git+{(built / 'source').as_uri()}@v1.0")
    was = computer.agent()
    computer.run("update", "--yes", "--to", "1.1")
    computer.runs_again(was)
    assert (version_at_server(computer), computer.service()[1][0].startswith(str(tmp_path / "env"))) == ("1.1", True)
    computer.command = [tmp_path / "other/bin/crewx-bridge"]
    (problem,) = computer.json("status", status=3)["problems"]
    assert re.search(rf"daemon is 1\.1, from {tmp_path}/env/.* command is 1\.0, from {tmp_path}/other/", problem)


@pytest.mark.parametrize("tool", ["pipx", "uv tool", "uv pip"])
def test_with_the_tool_that_made_it(computer, publish, tmp_path, tool):
    shell, wheel = computer.shell, publish("1.0")
    elsewhere = shell.env | dict.fromkeys(("PIPX_HOME", "UV_TOOL_DIR"), str(tmp_path / "not the usual place"))
    if tool == "uv pip":
        run("uv", "venv", "--quiet", "--python", sys.executable, tmp_path / ".local", env=shell.env)
        run("uv", "pip", "install", "--quiet", "--python", tmp_path / ".local/bin/python", wheel, env=shell.env)
    else:
        run(*tool.split(), "install", "--quiet", "--python", os.path.realpath(sys.executable), wheel, env=elsewhere)
    computer.command = [tmp_path / ".local/bin/crewx-bridge"]
    computer.install()
    was, _ = computer.agent(), publish("1.1")
    assert f"Installing 1.1 with {tool.split()[0]}" in computer.run("update", "--yes").stdout
    computer.runs_again(was)
    assert (version_at_server(computer), computer.json("update", "--check")["current"]) == ("1.1", "1.1")
    assert not any((tmp_path / ".local/share").glob("*/*/relaylab"))
