"""Whatever is killed or lost: at most one child starts, every command ends, and no success is overwritten."""

import random

import pytest

from bridge.state import daemon
from support import ROOT, processes_in

pytestmark = pytest.mark.slow

PROFILES = ["current", "previous", "previous-structured"]
WRITES = 13
"""In a start and a stop that nothing disturbs."""
ROUTES = ["*/heartbeat", "*/claim", "*/accept", "*/outcome", "*/complete", "*/exit", "*/inbox", "*/events"]


class Story:
    """An agent is started, asked and stopped, by a daemon that is started again whenever it dies."""

    def __init__(self, machine, workspace, folder, crashes=()):
        workspace.set_timers(command_lease=1.5, bridge_heartbeat=0.5)
        self.machine, self.workspace, self.folder = machine, workspace, folder
        self.crashes, self.deaths = list(crashes), 0
        self.successes = set()
        (folder / "spawns").touch()
        self.launch()

    def launch(self):
        when, number = self.crashes.pop(0) if self.crashes else ("never", 0)
        self.machine.process = None
        self.machine.start(
            wait=False, command=[str(ROOT / "tests/support/crashing_daemon.py"), str(self.folder), when, str(number)]
        )

    def until(self, condition):
        def met():
            entries = self.machine.entries()
            self.successes |= {
                each.id for each in entries if each.outcome and each.outcome.body["status"] == "succeeded"
            }
            if self.machine.process.poll() == -9:
                self.deaths += 1
                self.launch()
            return condition()

        return self.machine.wait_until(met, timeout=60)

    def order(self, agent, verb):
        command = self.machine.crewx.call("POST", f"/agents/{agent}/{verb}")["command_id"]
        return self.until(lambda: self.machine.crewx.command(command)["outcome"])

    def play(self):
        crewx, agent = self.machine.crewx, self.machine.pi()
        if (started := self.order(agent, "start"))["status"] == "succeeded":
            crewx.call("POST", f"/agents/{agent}/messages", {"text": "one"})
            self.until(lambda: len(crewx.messages(agent)) > 1)
            assert self.order(agent, "stop")["status"] == "succeeded"
            assert [each["text"] for each in crewx.messages(agent)] == ["one", "turn 1: 3 characters"]
        self.until(lambda: not any(each.is_open for each in self.machine.entries()))

        assert len((self.folder / "spawns").read_text().split()) <= 1
        assert len([each for each in self.machine.starts() if each["argv"] == ["--version"]]) <= 1
        assert {crewx.command(id)["state"] for id in self.successes} <= {"succeeded"}
        assert all(crewx.command(each.id)["outcome"] == each.outcome.body for each in self.machine.entries())
        assert ([run["active"] for run in crewx.runs()], processes_in(self.machine.folder)) == ([False], [])
        return started


def test_the_table_below_has_every_write(machine, relay_workspace, tmp_path):
    story = Story(machine, relay_workspace, tmp_path)
    relay_workspace.set_timers(command_lease=30)
    assert (story.play()["status"], (tmp_path / "writes").read_text()) == ("succeeded", str(WRITES))


@pytest.mark.parametrize("number", range(1, WRITES + 1))
@pytest.mark.parametrize("when", ["before", "after"])
def test_the_daemon_is_killed_at_a_write(machine, relay_workspace, tmp_path, when, number):
    relay_workspace.set_profile(PROFILES[number % 3 if when == "after" else 0])
    story = Story(machine, relay_workspace, tmp_path, [(when, number)])
    started = story.play()
    story.until(lambda: story.deaths == 1 and daemon.published(machine.home).pid == machine.process.pid)
    # From its decision to spawn until the runner has its brief, a start cannot be saved.
    lost = (when, number) in [("after", 3), ("before", 4), ("after", 4)]
    assert started.get("diagnostic", {}).get("code") == ("runner_exited" if lost else None)


@pytest.mark.parametrize(
    ("profile", "path"),
    [*(("current", path) for path in ROUTES if path != "*/complete"), *(("previous", p) for p in ROUTES[1:5])],
)
def test_a_response_is_lost(machine, relay_workspace, tmp_path, proxy, profile, path):
    """That of the first such request in the start, and again of the first in the stop."""
    relay_workspace.set_profile(profile)
    lost, story = [], Story(machine, relay_workspace, tmp_path)
    if path == "*/claim":  # of a claim that has a command

        def lose(data):
            kind = next(
                (kind for kind in (b'"start_agent"', b'"stop_agent"') if kind in data and b"lease_id" in data), None
            )
            return data if kind in (None, *lost) else lost.append(kind)

        proxy.to_client = lose
    else:
        order = story.order
        story.order = lambda *what: (
            lost.append(relay_workspace.faults.add("drop_response", path=path, times=1, optional=bool(lost)))
            or order(*what)
        )
    assert story.play()["status"] == "succeeded"
    assert len(lost) == 2
    assert path == "*/claim" or relay_workspace.faults.hits(lost[0]) == 1


@pytest.mark.parametrize("seed", range(8))
def test_random_faults(machine, relay_workspace, tmp_path, seed):
    dice = random.Random(seed)
    relay_workspace.set_profile(dice.choice(PROFILES))
    effects = [
        *({"effect": effect} for effect in ("drop_request", "drop_response", "duplicate")),
        {"effect": "delay", "delay_ms": 1700},
        {"effect": "error", "status": 503},
        {"effect": "error", "status": 200, "body": "<html>"},
    ]
    for _ in range(6):
        relay_workspace.faults.add(
            **dice.choice(effects), path=dice.choice(ROUTES), times=dice.randint(1, 2), optional=True
        )
    crashes = [(dice.choice(["before", "after"]), dice.randint(1, 8)) for _ in range(3)]
    Story(machine, relay_workspace, tmp_path, crashes).play()
    machine.kill()
    assert sum(fault["hits"] for fault in relay_workspace.faults.list()) > 0


@pytest.mark.parametrize("number", range(1, 6))
def test_no_child_starts_while_the_disk_is_full(machine, relay_workspace, tmp_path, number):
    (tmp_path / "full").touch()
    story = Story(machine, relay_workspace, tmp_path, [("full", number)])
    order = story.order

    def order_while_full(agent, verb):
        if verb == "start":
            machine.crewx.call("POST", f"/agents/{agent}/start")
            story.until(lambda: machine.log.count("disk is full") > 1)
            assert len(machine.starts()) == (number == 5)
            (tmp_path / "full").unlink()
        return order(agent, verb)

    story.order = order_while_full
    assert story.play()["status"] == ("failed" if number == 4 else "succeeded")
