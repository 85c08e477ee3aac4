"""What holds only inside the container of `make test-linux-supervisor`, which names this file to pytest."""

import os
import re
import socket
import sys
from pathlib import Path

import psutil
import pytest

from bridge.errors import BridgeError
from bridge.state import folders
from bridge.state.home import Home
from support import ROOT, children

CHECKOUT = Path("/checkout")
"""Ours, with a folder `foreign` in it that is root's."""
THROWAWAY = {"/tmp", "/home/tester", "/checkout", "/checkout/foreign/kept"}
SOURCE = {"bridge", "broker_emulator", "relay_sdk", "tests", "pyproject.toml", "README.md", "LICENSE"}
DOCKERS_OWN = re.compile(r"/(proc|sys|dev)(/.*)?|/etc/(hosts|hostname|resolv\.conf)|(/usr)?/sbin/docker-init")


def mounts():
    """Each mount point's file system, and whether it is writable."""
    rows = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    return {row[1]: (row[2], "rw" in row[3].split(",")) for row in rows}


def test_it_is_unprivileged_and_cannot_become_otherwise():
    status = dict(line.split(":\t", 1) for line in Path("/proc/self/status").read_text().splitlines())
    assert "0" not in f"{status['Uid']} {status['Gid']} {status['Groups']}".split()
    assert [int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd", "NoNewPrivs")] == [0, 0, 0, 1]


def test_loopback_is_the_only_network():
    assert [name for name, interface in psutil.net_if_stats().items() if interface.isup] == ["lo"]
    addresses = [each for interface in psutil.net_if_addrs().values() for each in interface]
    assert [each.address for each in addresses if each.family == socket.AF_INET] == ["127.0.0.1"]


def test_the_package_and_its_dependencies_are_all_that_is_mounted_and_are_read_only():
    given = {point: about for point, about in mounts().items() if not DOCKERS_OWN.fullmatch(point)}
    assert given.keys() - THROWAWAY == {"/", sys.prefix, *(f"{ROOT}/{name}" for name in SOURCE)}
    assert {point: kind for point, (kind, writable) in given.items() if writable} == dict.fromkeys(THROWAWAY, "tmpfs")
    assert Path(folders.__file__).is_relative_to(ROOT)
    assert Path(psutil.__file__).is_relative_to(sys.prefix)


def test_no_socket_is_mounted():
    assert [point for point in mounts() if Path(point).is_socket()] == []
    assert not Path("/var/run/docker.sock").exists()


def test_no_variable_and_no_process_is_the_hosts():
    first = psutil.Process(1)
    variables = {name: value for name, value in first.environ().items() if value}
    images_own = {"PATH", "HOSTNAME", "LANG", "GPG_KEY", "PYTHON_VERSION", "PYTHON_SHA256"}
    assert variables.keys() - images_own == {"HOME", "RELAYLAB_TESTS_STRICT"}
    assert (variables["HOME"], [*Path(variables["HOME"]).iterdir()]) == ("/home/tester", [])
    assert (first.name(), first.uids().effective) == ("docker-init", os.geteuid())


def test_bridge_runs_gemini_over_acp_and_no_process_shows_a_token(machine, proxy, fakes):
    sent = bytearray()
    proxy.to_client = lambda data: sent.extend(data) or data
    del machine.env["CREWX_BRIDGE_ALLOW_ROOT"]
    machine.start()
    agent = machine.start_agent(machine.create_agent(adapter="acp:gemini"))
    assert machine.ask(agent["id"], "hello") == "turn 1: 5 characters"
    (runner,) = children(machine.process.pid, "bridge.runner")
    (harness,) = runner.children()
    assert (harness.environ()["FAKE_NAME"], [each["argv"] for each in machine.starts()]) == ("gemini", [["--acp"]])

    config = (machine.home.path / "config.json").read_bytes()
    tokens = [re.search(rb"crwr_\w{32}", sent)[0], re.search(rb"crwb_machine_\w+", config)[0]]
    for pid in (machine.process.pid, runner.pid, harness.pid):
        shown = Path(f"/proc/{pid}/cmdline").read_bytes() + Path(f"/proc/{pid}/environ").read_bytes()
        assert (b"PATH=" in shown, [token in shown for token in tokens]) == (True, [False, False])
    assert machine.stop_agent(agent["id"])["state"] == "stopped"
    assert not harness.is_running()


def test_a_git_checkout_must_be_the_users_own(machine):
    approved = machine.json("folder", "add", str(CHECKOUT))
    machine.start()
    agent = machine.create_agent(folder_id=approved["id"])
    foreign, git = CHECKOUT / "foreign", CHECKOUT / ".git"
    foreign.rename(git)
    try:
        refused = machine.start_agent(agent)["diagnostic"]
        assert "a Git checkout that belongs to another user" in refused["message"]
        assert machine.entries()[0].nonce is None
        assert "belongs to another user" in machine.run("folder", "add", str(CHECKOUT)).stderr
    finally:
        git.rename(foreign)
    git.mkdir()
    assert machine.start_agent(agent)["state"] == "running"


def test_state_that_is_another_users_is_refused():
    with pytest.raises(BridgeError, match="chown "):
        Home(ROOT).check()
