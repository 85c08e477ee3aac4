"""The soak's ledger notices each thing that it is there to notice."""

import copy
import runpy

import pytest

from support import ROOT

Ledger = runpy.run_path(str(ROOT / "benchmarks/soak/ledger.py"))["Ledger"]
LEDGER = Ledger({"inv_1": "1"}, {"inv_1": "1"}, {"m"}, {"q"}, {"cmd"})
FIRED = {"trigger_id": "t", "input": {"message": {"id": "m", "text": "work 2"}}}
DONE = {"status": "completed", "error": None}
SOUND = {
    "tables": {
        "invocation": [
            {"id": "inv_1", "trigger_id": None, "input": {"n": "1"}, "output": "1", **DONE},
            {"id": "inv_2", "output": "2", **FIRED, **DONE},
        ],
        "message": [{"id": "m", "text": "work 2"}],
        "command": [{"id": "cmd", "state": "succeeded"}],
        "crewmessage": [{"role": "assistant", "in_reply_to": "q"}],
        "crewagent": [{"id": "a", "name": "agent"}],
        "run": [{"agent_id": "a"}],
    },
    "handler_starts": "life1 inv_1\nlife2 inv_1\nlife1 inv_2\n",
    "agent_starts": "--acp -m agent\n",
}


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda it: None, None),
        (lambda it: it["tables"]["invocation"].pop(0), "inv_1 was acknowledged, and is gone"),
        (lambda it: it["tables"]["invocation"][0].update(status="dispatched"), "inv_1 is dispatched"),
        (lambda it: it["tables"]["invocation"][0].update(output="9"), "inv_1 is completed with '9'"),
        (lambda it: it["tables"]["invocation"].pop(), "message m fired 0 times"),
        (lambda it: it.update(handler_starts="life1 inv_1\nlife1 inv_1\nlife1 inv_2"), "one node process ran"),
        (lambda it: it["tables"]["command"][0].update(state="leased"), "cmd is leased"),
        (lambda it: it["tables"]["crewmessage"].clear(), "q has 0 answers"),
        (lambda it: it.update(agent_starts="agent\nagent"), "agent was started 2 times for 1 runs"),
    ],
)
def test_it_finds(spoil, problem):
    spoil(evidence := copy.deepcopy(SOUND))
    assert [each[: len(problem or "")] for each in LEDGER.problems(**evidence)] == ([problem] if problem else [])
