"""What the clients were told, checked against what the handlers and agents wrote and what the emulator holds."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass
class Ledger:
    invocations: dict[str, str] = field(default_factory=dict)
    """Each acknowledged id, with the number that was sent."""
    results: dict[str, str] = field(default_factory=dict)
    """The outputs that came back with an acknowledgement."""
    messages: set[str] = field(default_factory=set)
    questions: set[str] = field(default_factory=set)
    commands: set[str] = field(default_factory=set)

    @property
    def calls(self) -> int:
        return len(self.invocations) + len(self.messages)

    def problems(self, tables: dict[str, list[dict]], handler_starts: str, agent_starts: str) -> Iterator[str]:
        """`tables` is a snapshot's."""
        stored = {row["id"]: row for row in tables["invocation"]}
        yield from (f"{id} was acknowledged, and is gone" for id in self.invocations.keys() - stored.keys())
        for id, row in stored.items():
            sent = row["input"].get("n") or row["input"]["message"]["text"].removeprefix("work ")
            if (row["status"], row["output"], self.invocations.get(id, sent)) != ("completed", sent, sent):
                yield f"{id} is {row['status']} with {row['output'] or row['error']!r}, and {sent!r} was sent"
        yield from (f"{id} came back as {n!r}" for id, n in self.results.items() if n != self.invocations[id])
        made = Counter(row["input"]["n"] for row in stored.values() if not row["trigger_id"])
        yield from (f"call {n} was stored {count} times" for n, count in made.items() if count > 1)

        posted = Counter(row["text"] for row in tables["message"])
        yield from (f"{text!r} was stored {count} times" for text, count in posted.items() if count > 1)
        firings = Counter(row["input"]["message"]["id"] for row in stored.values() if row["trigger_id"])
        ids = self.messages | {row["id"] for row in tables["message"]}
        yield from (f"message {id} fired {firings[id]} times" for id in ids if firings[id] != 1)

        starts = Counter(handler_starts.splitlines())
        yield from (f"one node process ran {line} {count} times" for line, count in starts.items() if count > 1)
        yield from (f"no handler ran {id}" for id in stored.keys() - {line.split()[1] for line in starts})

        states = {row["id"]: row["state"] for row in tables["command"]}
        ended = ("succeeded", "failed", "cancelled")
        yield from (f"{id} is {states.get(id, 'gone')}" for id in self.commands if states.get(id) not in ended)
        answers = Counter(row["in_reply_to"] for row in tables["crewmessage"] if row["role"] == "assistant")
        yield from (f"{id} has {answers[id]} answers" for id in self.questions if answers[id] != 1)
        names = {row["id"]: row["name"] for row in tables["crewagent"]}
        runs = Counter(names[row["agent_id"]] for row in tables["run"])
        for name, count in Counter(line.split()[-1] for line in agent_starts.splitlines()).items():
            if count > runs[name]:
                yield f"{name} was started {count} times for {runs[name]} runs"
