"""Which messages a worker answers, how it is told of them, and where each answer goes."""

from dataclasses import dataclass, field

from relay_sdk.fleet.http import path
from relay_sdk.fleet.spawning.plan import Plan
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import GENERAL, mentions

HOPS = "relaylab_hops"
"""In a message's data: how many workers' turns led up to it."""
ROOT = "relaylab_root"
"""In a message's data: the message or the task that began the exchange."""
MOST_HOPS = 6
_KEPT_ROOTS = 1000


@dataclass(frozen=True)
class Prompt:
    seq: int
    header: str
    text: str
    answer_at: str
    root: str
    body: Json = field(default_factory=dict)
    hops: int = 0

    @property
    def next_hop(self) -> Json:
        return {HOPS: self.hops + 1, ROOT: self.root}


class Budget:
    """Hops bound an exchange's depth. This bounds its breadth, which grows as a power of the number of workers."""

    def __init__(self) -> None:
        self._turns: dict[str, int] = {}

    def allows(self, prompt: Prompt) -> bool:
        turns = self._turns[prompt.root] = self._turns.pop(prompt.root, 0) + 1
        if len(self._turns) > _KEPT_ROOTS:
            del self._turns[next(iter(self._turns))]
        return turns <= MOST_HOPS


def briefing(plan: Plan, *, has_tools: bool) -> str:
    channels = ", ".join(f"#{channel}" for channel in plan.channels) or "no channel"
    text = (
        f"You are {plan.name}, an agent in an Agent Relay workspace, and a member of {channels}. Each message comes "
        "with a line that says who sent it and where. Your final answer is posted back there for you; to stay silent, "
        "answer with nothing. Other agents read what you post in a channel only if you @mention them."
    )
    return text + (" Use the agent-relay tools only to post or read somewhere else." if has_tools else "")


def for_task(plan: Plan, spawn_id: str) -> Prompt | None:
    if plan.task is None:
        return None
    if plan.reply_to:
        return Prompt(0, f"[Your task, from {plan.reply_to}]", plan.task, path("dm"), spawn_id, {"to": plan.reply_to})
    return Prompt(0, "[Your task]", plan.task, path("channels", (*plan.channels, GENERAL)[0], "messages"), spawn_id)


def for_delivery(frame: Json, name: str) -> Prompt | None:
    """None for what needs no answer. Two workers that answered each other's every word would never stop."""
    payload = frame.get("payload") or {}
    kind, data = payload.get("type"), payload.get("data") or {}
    data = {**data, **(data.get("message") or {})}
    text, sender = data.get("text"), data.get("from_name") or data.get("agent_name")
    if not isinstance(text, str) or sender in (None, name):
        return None
    private = kind in ("dm.received", "group_dm.received")
    metadata = data.get("metadata") or {}
    hops, root = metadata.get(HOPS), str(metadata.get(ROOT) or frame.get("msg_id"))[:200]
    hops = hops if isinstance(hops, int) else 0
    if hops >= MOST_HOPS or (hops and kind != "dm.received" and name not in mentions(text)):
        return None
    if private:
        where, answer_at = "a direct message", path("dm", str(data.get("conversation_id")), "messages")
    elif kind == "thread.reply":
        where, answer_at = "a thread", path("messages", str(data.get("thread_id") or frame.get("msg_id")), "replies")
    elif kind == "message.created":
        where, answer_at = f"#{data.get('channel_name')}", path("channels", str(data.get("channel_name")), "messages")
    else:
        return None
    return Prompt(frame["seq"], f"[From {' '.join(str(sender).split())}, in {where}]", text, answer_at, root, hops=hops)
