"""hypothesis on seeds, snapshots and personas: each loads, or is refused with a cause."""

import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker_emulator.core.errors import SeedError
from relay_sdk.fleet import BrokerError
from relay_sdk.harness import HarnessError
from relay_sdk.personas import PersonaError, Registry, prepare
from support import pages
from support.furniture import furnish
from support.spoiling import damaged, examples, spoiled

pytestmark = pytest.mark.slow


def saved_as_json(valid):
    whole = spoiled(valid).map(lambda value: json.dumps(value).encode())
    return whole | whole | damaged(json.dumps(valid).encode())


def test_a_seed(relay_workspace, api, tmp_path):
    (text,) = pages.blocks("docs/lab.md", "toml")
    outcomes = set()

    @examples(300)
    @given(
        st.tuples(st.just("json"), saved_as_json(tomllib.loads(text)))
        | st.tuples(st.just("toml"), damaged(text.encode()))
    )
    def check(given):
        (file := tmp_path / f"seed.{given[0]}").write_bytes(given[1])
        try:
            relay_workspace.seed(file)
            outcomes.add("loaded")
        except SeedError as error:
            outcomes.add("failed" if "internal_error" in str(error) else "refused")
        relay_workspace.reset()

    check()
    assert outcomes == {"loaded", "refused"}


def test_a_snapshot(relay_workspace, api, tmp_path):
    furnish(api, "word")
    relay_workspace.simulate_node("box")
    relay_workspace.save_snapshot(file := tmp_path / "snapshot.json")
    outcomes = set()

    @examples(300)
    @given(saved_as_json(json.loads(file.read_text())))
    def check(data):
        file.write_bytes(data)
        try:
            relay_workspace.load_snapshot(file)
            outcomes.add("loaded")
        except BrokerError as error:
            outcomes.add(error.code)
        for path in ("nodes", "agents", "actions", "triggers", "channels", "channels/ops/messages", "agents/alice"):
            assert api.request("GET", f"/v1/{path}").status_code < 500
        relay_workspace.clock.advance(10**6)

    check()
    assert outcomes == {"loaded", "invalid_snapshot"}


def test_a_persona(tmp_path, folder):
    valid = json.loads(pages.blocks("docs/personas.md", "json")[0]) | {
        "env": {"NAME": "$AREA"},
        "skills": [{"id": "s", "source": "./skill.md", "description": "d"}],
        "mcpServers": {
            "local": {"type": "stdio", "command": "x", "args": ["a"]},
            "far": {"type": "http", "url": "http://x"},
        },
        "permissions": {"allow": ["Read"], "mode": "default"},
        "agentsMd": "notes.md",
    }
    (personas := tmp_path / "personas").mkdir()
    for name in ("skill.md", "notes.md"):
        (personas / name).write_text("Text")
    outcomes = set()

    @examples(600)
    @given(saved_as_json(valid))
    def check(data):
        (personas / "reviewer.json").write_bytes(data)
        try:
            prepare(Registry([folder], [personas]).resolve("reviewer"), folder)
            outcomes.add("prepared")
        except (PersonaError, HarnessError) as error:
            outcomes.add("refused" if str(error) else "silent")

    check()
    assert outcomes == {"prepared", "refused"}
