"""Seed files, and going back to one."""

import json
import signal
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import ConnectionClosed

from broker_emulator.core.errors import SeedError
from broker_emulator.testing import Emulator
from support import eventually, subset
from support.api import Api
from support.crew import Crew

SEED = """\
[[workspaces]]
name = "acme"
api_key = "rk_live_acme-KEY"
relay_profile = "engine-12"
timers = { command_lease = 5 }
enrollment_codes = ["crwb_enroll_first-KEY"]
agents = [{ name = "zoë", token = "at_live_zoe-token-KEY", type = "human" }]
channels = [{ name = "#deploys", topic = "Déploiements", members = ["zoë"] }]
triggers = [{ action = "run", channel = "#alerts", pattern = "é+" }]
users = [{ name = "ops", role = "admin", token = "crwu_ops-token-KEY" }]
"""


@pytest.fixture
def key(relay_workspace):
    """Fixed tokens are unique in an emulator, which tests may share."""
    return relay_workspace.id


@pytest.fixture
def file(tmp_path, key):
    (path := tmp_path / "seed.toml").write_text(SEED.replace("KEY", key))
    return path


def contents(api):
    """All that the API shows, without ids and times."""
    return {
        "agents": [(each["name"], each["type"]) for each in api.get("/v1/agents")],
        "channels": {each["name"]: (each["topic"], each["member_count"]) for each in api.get("/v1/channels")},
        "triggers": [(each["action_name"], each["channel"], each["pattern"]) for each in api.get("/v1/triggers")],
        "messages": api.get("/v1/channels/general/messages"),
        "nodes": len(api.get("/v1/nodes")),
    }


SEEDED = {
    "agents": [("zoë", "human")],
    "channels": {"general": ("General discussion", 1), "deploys": ("Déploiements", 1), "alerts": (None, 0)},
    "triggers": [("run", "alerts", "é+")],
    "messages": [],
    "nodes": 1,
}


def enroll(api, code, install):
    body = {"code": code, "install_id": install, "name": "m", "platform": "linux", "version": "1"}
    return Crew(api, None, "/api/bridge").request("POST", "/enroll", body).status_code


@pytest.mark.parametrize("form", ["toml", "json"])
@pytest.mark.parametrize("windows", [False, True])
def test_a_seed_loads_however_it_was_saved(relay_workspace, api, file, key, form, windows):
    text = file.read_text()
    text = json.dumps(tomllib.loads(text), indent=2, ensure_ascii=False) if form == "json" else text
    saved = file.with_suffix(f".{form.upper() if windows else form}")
    saved.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig") if windows else text.encode())
    for _ in range(2):
        relay_workspace.seed(saved)
    assert contents(api.with_token(f"rk_live_acme-{key}")) == contents(api) == SEEDED
    assert api.with_token(f"at_live_zoe-token-{key}").get("/v1/agent")["name"] == "zoë"
    assert Crew(api, f"crwu_ops-token-{key}", "/api").call("GET", "/me")["workspaces"][0]["role"] == "admin"
    assert [enroll(api, f"crwb_enroll_first-{key}", install) for install in "ab"] == [201, 401]
    about = relay_workspace.describe()
    assert (about["relay_profile"], about["timers"]["command_lease"]) == ("engine-12", 5)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("topic", "topc", r"workspaces\.0\.channels\.0\.topc: Extra inputs"),
        ('"é+"', '"("', r"workspaces\.0\.triggers\.0\.pattern: not a JavaScript"),
        ('["zoë"]', '["zoe"]', r"workspaces\.0: channels\.0\.members: 'zoe' is not one of"),
        ("at_live_zoe", "zoe", r"workspaces\.0\.agents\.0\.token: must be at_live_"),
        ("#deploys", "Deploys", r"workspaces\.0\.channels\.0\.name: a channel's name has lower-case"),
        ("#deploys", "agent-events-x", r"workspaces\.0\.channels\.0\.name: .*reserved"),
        ('"ops", role = "admin"', '"admin"', r"workspaces\.0\.users\.0: 'admin' is the workspace's first"),
        ("command_lease", "lease", r"workspaces\.0\.timers: there is no timer 'lease'"),
        ("engine-12", "engine12", r"workspaces\.0\.relay_profile: the Relay profiles are"),
        ('name = "acme"', "name = acme", r"it is not TOML: .*line 2"),
        ("[[workspaces]]", "[[workspaces]]\nname = 'b'\n[[workspaces]]", "name one of its workspaces: b, acme"),
    ],
)
def test_a_mistake_names_the_file_and_the_key_and_loads_nothing(relay_workspace, api, file, old, new, cause):
    before = contents(api)
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(SeedError, match=f"{file} was not loaded: {cause}") as raised:
        relay_workspace.seed(file)
    assert (contents(api), "-token-" in str(raised.value)) == (before, False)


def test_another_workspaces_token_is_refused_and_loads_nothing(relay_emulator, relay_workspace, api, file):
    relay_workspace.seed(file)
    file.write_text(file.read_text().replace("rk_live_acme", "rk_live_other"))
    with relay_emulator.workspace() as other:
        with pytest.raises(SeedError, match=r"agents\.0\.token: another workspace"):
            other.seed(file)
        assert (other.agents(), other.describe()["relay_profile"]) == ([], "compatible")


def test_a_reset_equals_a_fresh_start_and_another_emulator_sees_nothing(relay_workspace, api, file, key):
    relay_workspace.seed(file)
    fresh = relay_workspace.describe() | {"now": None}
    with Emulator() as emulator, emulator.workspace() as other:
        other.seed(file)
        mallory = api.agent("mallory")
        mallory.say("left over")
        relay_workspace.simulate_node("box")
        enroll(api, f"crwb_enroll_first-{key}", "a")
        relay_workspace.set_profile("previous", relay="engine-6.0")
        relay_workspace.set_timers(node_expiry=1)
        relay_workspace.clock.advance(10**6)
        relay_workspace.faults.add("error", optional=True)
        assert contents(Api(other.url, other.api_key, api.stack)) == SEEDED
        assert (other.faults.list(), other.clock.now() < relay_workspace.clock.now()) == ([], True)
        relay_workspace.reset()
        assert relay_workspace.clock.now() <= other.clock.now()
    assert [entry["note"] for entry in relay_workspace.journal.entries()] == ["Reset the workspace"]
    assert (relay_workspace.describe() | {"now": None}, relay_workspace.faults.list()) == (fresh, [])
    assert (contents(api), relay_workspace.crewx.machines(), api.get("/v1/search", q="left")) == (SEEDED, [], [])
    assert mallory.refusal("GET", "/v1/agent") == (401, "agent_token_invalid")
    assert api.with_token(f"at_live_zoe-token-{key}").get("/v1/agent")["name"] == "zoë"
    assert enroll(api, f"crwb_enroll_first-{key}", "b") == 201


@pytest.mark.parametrize("ending", ["reset", "stop"])
def test_held_requests_and_sockets_are_let_go_and_touch_nothing_newer(ending):
    with Emulator() as emulator, ThreadPoolExecutor() as pool:
        workspace = emulator.workspace()
        with (api := Api(workspace.url, workspace.api_key)).stack:
            alice, socket = api.agent("alice"), api.node("builder").provider("run")
            workspace.faults.add("delay", path="/v1/channels", method="POST", delay_ms=3_600_000)
            workspace.faults.add("delay", frame="agent.register", delay_ms=3_600_000)
            delayed = pool.submit(api.request, "POST", "/v1/channels", {"name": "stale"})
            held = pool.submit(alice.request, "POST", "/v1/nodes/builder/actions/run/invoke?wait_ms=60000")
            socket.next("action.invoke")
            for name in ("stale", "staler"):
                socket.send("agent.register", name=name)
            eventually(lambda: all(fault["hits"] for fault in workspace.faults.list()))
            workspace.closed = ending == "stop"  # or stopping would delete it first
            started = time.monotonic()
            (workspace.reset if ending == "reset" else emulator.stop)()
            answers = [delayed.result(), held.result()]
            with pytest.raises(ConnectionClosed):
                socket.next("never")
            assert time.monotonic() - started < 15  # as against the minute and the hour that they would have waited
            if ending == "reset":
                assert [answer.json()["error"]["code"] for answer in answers] == ["workspace_reset"] * 2
                assert [entry["kind"] for entry in workspace.journal.entries()] == ["control"]
                subset(contents(api), agents=[], channels={"general": ("General discussion", 0)})


def test_serve_applies_a_seed_once_all_or_nothing(shell):
    file, db = shell.project / "seed.toml", shell.project / "e.db"
    text = SEED.replace("KEY", "0123") + '[[workspaces]]\nname = "second"\napi_key = "rk_live_second-0123"\n'
    file.write_text(text.replace("rk_live_second-0123", "rk_live_acme-0123"))
    refused = shell.run("broker-emulator", "serve", "--port", 0, "--db", db, "--seed", file, status=1)
    assert f"{file} was not loaded: workspaces.0.api_key: another workspace" in refused.stderr

    def serve(*flags):
        emulator = shell.serve("--db", db, *flags)
        return emulator, Api(emulator.url, "rk_live_acme-0123")

    file.write_text(text)
    emulator, api = serve("--seed", file)
    with api.stack:
        assert (contents(api), shell.json("broker-emulator", "env")["RELAY_API_KEY"]) == (SEEDED, api.token)
        assert api.with_token("rk_live_second-0123").get("/v1/workspace")["name"] == "second"
        api.delete("/v1/agents/zoë")
    emulator.end(signal.SIGTERM)
    emulator, api = serve("--seed", file, "--relay-profile", "engine-8.6")
    with api.stack:
        assert contents(api)["agents"] == []
        shell.run("broker-emulator", "reset", "--yes")
        assert (contents(api), shell.json("broker-emulator", "profile")["relay_profile"]) == (SEEDED, "engine-8.6")
    emulator.end(signal.SIGTERM)
    file.write_text(text.replace("rk_live_second-0123", "rk_live_rotated-0123"))
    emulator, api = serve("--seed", file)
    assert "has gone from engine-8.6 to engine-12" in emulator.stderr
    with api.stack:
        keys = ("rk_live_second-0123", "rk_live_rotated-0123")
        assert [api.with_token(key).request("GET", "/v1/workspace").status_code for key in keys] == [401, 200]


def test_an_edited_seed_updates_what_it_names_and_revives_no_token(relay_workspace, api, file, key):
    relay_workspace.seed(file)
    enroll(api, code := f"crwb_enroll_first-{key}", "a")
    relay_workspace.crewx.call("DELETE", f"/machines/{relay_workspace.crewx.machines()[0]['id']}")
    api.post("/v1/agents/zoë/rotate-token")
    relay_workspace.clock.advance(61)
    file.write_text(file.read_text().replace('"admin"', '"member"').replace('"é+"', '"é+", enabled = false'))
    relay_workspace.seed(file)
    assert (enroll(api, code, "a"), api.with_token(f"at_live_zoe-token-{key}").refusal("GET", "/v1/agent")[0]) == (
        401,
        401,
    )
    assert Crew(api, f"crwu_ops-token-{key}", "/api").call("GET", "/me")["workspaces"][0]["role"] == "member"
    assert [trigger["enabled"] for trigger in api.get("/v1/triggers")] == [False]
