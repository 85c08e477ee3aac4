"""Bridge's files, and the commands that change them."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from bridge.errors import BridgeError
from bridge.state import config, folders
from bridge.state.home import Home
from bridge.state.journal import Entry, Journal, Report
from support import need, subset
from support.programs import BIN


@pytest.fixture
def bridge(shell):
    shell.env["CREWX_BRIDGE_ALLOW_ROOT"] = "1"
    return lambda *arguments, **options: shell.run("crewx-bridge", *arguments, **options)


@pytest.fixture
def home(shell):
    return Home.locate(shell.env)


def entry(id, **fields):
    return Entry(machine_id="m", id=id, type="start_agent", run_id="r", lease_id="l", at=0, **fields)


def test_root_is_refused(shell):
    need(os.geteuid() == 0, "root")
    assert "does not run as root" in shell.run("crewx-bridge", "serve", status=2).stderr
    assert not Home.locate(shell.env).path.exists()


def test_a_lost_answer_to_enrolling_makes_no_second_machine(bridge, relay_workspace, home):
    crewx, fault = relay_workspace.crewx, relay_workspace.faults.add("drop_response", path="*/enroll", times=3)
    enroll = ["enroll", "--url", relay_workspace.url, "--code", crewx.enrollment_code()]
    assert "safe to run this again" in bridge(*enroll, status=1).stderr
    bridge(*enroll)
    assert [each["id"] for each in crewx.machines()] == [config.read(home).enrollment.machine_id]
    assert relay_workspace.faults.hits(fault) == 3
    before = config.read(home)
    assert "Ask for a new code" in bridge(*enroll[:-1], "crwb_enroll_0", status=1).stderr
    assert config.read(home) == before


@pytest.mark.parametrize(
    ("url", "words"), [("http://crewx.invalid", "--allow-http"), ("ftp://x", "not a server's URL")]
)
def test_a_url_that_is_not_safe_is_never_called(bridge, url, words):
    assert words in bridge("enroll", "--url", url, "--code", "c", status=1).stderr


def test_a_missing_certificate_file_is_named(bridge, shell):
    shell.env["SSL_CERT_FILE"] = "absent.pem"
    assert "SSL_CERT_FILE" in bridge("enroll", "--url", "https://127.0.0.1:1", "--code", "c", status=1).stderr


def test_policy(bridge, shell):
    def policy(*flags):
        return shell.json("crewx-bridge", "policy", *flags)

    subset(usual := policy(), permissions=["read_only", "standard"], max_runs=2)
    assert {"codex", "acp:gemini", "scripted"} < set(usual["adapters"])
    assert "--allow-full-access" in bridge("policy", "--permissions", "full_access", status=2).stderr
    assert "has no 'clod'" in bridge("policy", "--adapters", "clod", status=2).stderr
    changed = policy("--adapters", "codex, Scripted", "--max-runs", "5", "--allow-full-access")
    subset(changed, adapters=["codex", "scripted"], max_runs=5, permissions=["read_only", "standard", "full_access"])
    assert policy("--deny-full-access", "--adapters", "all", "--max-runs", "2") == usual


def test_folders(bridge, shell, folder, tmp_path):
    (tmp_path / "link").symlink_to(folder)
    (tmp_path / "other/checkout").mkdir(parents=True)
    first = shell.json("crewx-bridge", "folder", "add", tmp_path / "link")
    assert (first["path"], first["name"]) == (str(folder), "checkout")
    assert "Give this one a --name" in bridge("folder", "add", tmp_path / "other/checkout", status=1).stderr
    assert "could change Bridge's own policy" in bridge("folder", "add", tmp_path, status=1).stderr
    assert "No such file" in bridge("folder", "add", "absent", status=1).stderr
    folder.rmdir()
    folder.mkdir()
    assert f"approve it again with `crewx-bridge folder add {folder}`" in bridge("folder", "list").stdout
    assert shell.json("crewx-bridge", "folder", "add", folder)["id"] == first["id"]
    bridge("folder", "remove", "checkout")
    assert "No approved folder" in bridge("folder", "remove", first["id"], status=1).stderr


def test_identity_outlasts_changes_inside_and_needs_the_owners_checkout(folder):
    before = folders.identity_of(folder)
    (folder / ".git").mkdir()
    folder.chmod(0o700)
    assert folders.identity_of(folder) == before
    need(os.geteuid() == 0, "root")
    os.chown(folder / ".git", 12345, -1)
    with pytest.raises(ValueError, match="belongs to another user"):
        folders.identity_of(folder)


def test_a_symlinked_home_is_fine(tmp_path, folder):
    (tmp_path / "real/dotfiles").mkdir(parents=True)
    (tmp_path / "real/.config").symlink_to(tmp_path / "real/dotfiles")
    (tmp_path / "user").symlink_to(tmp_path / "real")
    home = Home.locate({"HOME": str(tmp_path / "user")})
    assert [folders.approve(home, folder, None)] == config.read(home).folders


@pytest.mark.parametrize("name", [".", "config.json", "journal.db"])
@pytest.mark.parametrize(("damage", "remedy"), [("symlink", "rm "), ("open", "chmod "), ("foreign", "chown ")])
def test_state_that_others_could_reach_is_refused_untouched(home, folder, tmp_path, name, damage, remedy):
    folders.approve(home, folder, None)
    with Journal(home):
        path = (home.path / name).resolve()
    if damage == "symlink":
        path.symlink_to(shutil.move(path, tmp_path / "target"))
    elif damage == "open":
        path.chmod(path.stat().st_mode | 0o040)
    else:
        need(os.geteuid() == 0, "root")
        os.chown(path, 12345, -1)
    before = path.stat().st_mtime_ns
    for use in (lambda: folders.approve(home, folder, "other"), lambda: Journal(home)):
        with pytest.raises(BridgeError) as raised:
            use()
        assert (str(path) in str(raised.value), remedy in str(raised.value)) == (True, True)
    assert path.stat().st_mtime_ns == before


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b'{"policy": {"max_runs": "many"}}'])
def test_a_bad_config_is_named_and_never_overwritten(bridge, home, folder, content):
    (path := home.folder() / "config.json").touch(0o600)
    path.write_bytes(content)
    assert f"{path} is damaged" in bridge("folder", "add", folder, status=1).stderr
    assert path.read_bytes() == content


@pytest.mark.parametrize("damage", ["emptied", "cut short", "overwritten", "a bad record"])
def test_a_damaged_journal_is_reported_and_kept(machine, damage):
    with Journal(machine.home) as journal:
        for n in range(40):
            journal.save(entry(f"c{n}"))
    path = machine.home.path / "journal.db"
    whole = path.read_bytes()
    damaged = {
        "emptied": b"",
        "cut short": whole[: len(whole) // 2],
        "overwritten": b"x" * len(whole),
        "a bad record": whole.replace(b'"lease_id"', b'"lease_xx"'),
    }[damage]
    path.write_bytes(damaged)
    refused = machine.run("serve")
    assert (refused.returncode, f"{path} is damaged" in refused.stderr, path.read_bytes()) == (78, True, damaged)


def test_what_a_later_release_adds_is_kept(home, folder):
    folders.approve(home, folder, None)
    path = home.path / "config.json"
    later = json.loads(path.read_text()) | {"later": 1}
    later["policy"]["later"] = 2
    path.write_text("\ufeff" + json.dumps(later, indent=1).replace("\n", "\r\n"))
    config.change(home, lambda _: {"folders": []})
    assert json.loads(path.read_text()) == later | {"folders": []}
    with Journal(home) as journal:
        journal.save(entry("c", later=3))
        with closing(sqlite3.connect(journal.path)) as connection:
            connection.executescript(
                "ALTER TABLE entry ADD COLUMN later; ALTER TABLE scope ADD COLUMN later; PRAGMA user_version = 2"
            )
    with Journal(home) as journal:
        assert (journal.change(entry("c"), step="accepted").later, journal.first_scope("a", "s")) == (3, "s")


def test_the_journal_forgets_only_what_is_finished(home, monkeypatch):
    monkeypatch.setattr("bridge.state.journal.KEPT_ENTRIES", 3)
    with Journal(home) as journal:
        for n, state in enumerate(["pending", "quarantined", *["delivered"] * 6]):
            journal.save(entry(f"c{n}", outcome=Report(body={}, state=state)))
        assert [each.id for each in journal.everything()] == ["c0", "c1", "c5", "c6", "c7"]


def test_doctor_names_each_problem_with_its_remedy(machine, tmp_path):
    def findings():
        return {each["check"]: (each["result"], each["detail"]) for each in machine.json("doctor")["findings"]}

    machine.start()
    assert machine.run("doctor").returncode == 0
    machine.misbehave("openclaw", "exit-3")
    shutil.copy(BIN / "crewx-bridge", tmp_path / "bin")
    machine.env["PATH"] += f"{os.pathsep}{BIN}"
    (machine.home.path / "journal.db").chmod(0o644)
    found = findings()
    assert found["runtime pi"] == ("ok", "Pi, 0.73.1, signed in")
    assert [name for name, (result, _) in found.items() if result == "problem"] == [
        "state",
        "runtime openclaw",
        "installation",
    ]
    assert ("chmod 600" in found["state"][1], str(BIN) in found["installation"][1]) == (True, True)
