"""A Relay workspace with one of everything."""

from types import SimpleNamespace

SCOPES = [
    "stream",
    "messages",
    "threads",
    "dms",
    "channels",
    "search",
    "agents",
    "nodes",
    "deliveries",
    "activity",
    "reactions",
]


def furnish(owner, word):
    """One of everything. Two workspaces get the same names; `word` goes in their free text."""
    alice, bob = owner.agent("alice", persona=word), owner.agent("bob", metadata={"note": word})
    node = owner.node("builder", node_id="node_1", version=word)
    socket = node.provider({"name": "run", "global": True}, "spawn:claude", version=word)
    owner.post("/v1/nodes/builder/agents", {"agent_name": "bob"})
    owner.patch("/v1/workspace", {"system_prompt": word})
    alice.post("/v1/channels", {"name": "ops", "topic": word})
    bob.post("/v1/channels/ops/join")
    alice.post("/v1/agents/alice/events", {"type": "log", "payload": {"line": word}})
    message = bob.say(f"hello @alice {word}", "ops")["id"]
    alice.post(f"/v1/messages/{message}/reactions", {"emoji": word})
    group = bob.post("/v1/dm/group", {"participants": ["alice"], "name": word})["id"]
    bob.post(f"/v1/dm/{group}/messages", {"text": f"hello {word}"})
    observer, hook = (
        owner.observer(*SCOPES, include_dms=True),
        owner.post("/v1/webhooks", {"channel": "ops", "name": word}),
    )
    ids = {
        "messages": message,
        "dm": group,
        "deliveries": f"del_{message}_{alice.id}",
        "invocations": alice.invoke("run", {"note": word})["invocation_id"],
        "triggers": owner.post("/v1/triggers", {"action_name": "run", "pattern": word})["id"],
        "observer-tokens": observer.id,
        "webhooks": hook["webhook_id"],
        "hooks": hook["webhook_id"],
    }
    callers = {"W": owner, "A": alice, "N": node, "O": observer, "": owner.with_token(hook["token"])}
    return SimpleNamespace(ids=ids, callers=callers, socket=socket, alice=alice, bob=bob)


NAMES = {"nodes": "builder", "agents": "alice", "channels": "ops", "actions": "run", "providers": "tools"}
NAMES |= {"reactions": "x", "participants": "alice", "by-name": "none"}


def valid_body(caller, path, agent_id):
    """One that any route takes."""
    return {
        "name": "bob" if "release" in path else "fresh",
        "text": "x",
        "to": "bob",
        "emoji": "x",
        "topic": "x",
        "agent_name": "bob",
        "participants": ["bob"],
        "channel": "ops",
        "cli": "claude",
        "task": "x",
        "expected_agent_id": agent_id,
        "actor": "x",
        "reason": "x",
        "session_ref": "x",
        "action_name": "run",
        "scopes": ["stream:read"],
        "description": "x",
        "handler_agent": "alice",
        "available_at": "2040-01-01T00:00:00Z",
        "delete_agent": True,
        **({"from": "alice"} if caller.token.startswith("nt_") else {}),
        **({"type": "log"} if path.endswith("/events") else {}),
        **({"node_id": "x"} if path.endswith("/takeover") else {}),
    }
