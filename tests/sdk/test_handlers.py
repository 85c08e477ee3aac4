"""What a handler gets, and what its caller gets back."""

import asyncio
import datetime
import json
import logging
import re
import sys
import threading
import time

import pytest
from pydantic import BaseModel, ConfigDict

from relay_sdk.fleet import (
    ActionError,
    Context,
    ServeOptions,
    Workspace,
    action,
    define_node,
    on_message,
    start_serve_node,
)
from relay_sdk.wire.codec import MAX_BYTES
from support import eventually, subset


class RunTest(BaseModel):
    suite: str
    shards: int = 1


@pytest.fixture
def serve(relay_workspace):
    def serve(handler, *triggers, options=None, **fields):
        node = define_node(
            name="builder", capabilities={"run": handler, "ping": lambda: "pong"}, triggers=triggers, **fields
        )
        return relay_workspace.serve(node, options=options)

    return serve


def echo(input: RunTest):
    return input


def test_the_input_is_validated_and_its_schema_published(relay_workspace, serve):
    serve(echo)
    assert relay_workspace.invoke("run", {"suite": "unit", "shards": "2"}).output == {"suite": "unit", "shards": 2}
    failed = relay_workspace.invoke("run", {"shards": "private"})
    assert (failed.status, failed.error_code) == ("failed", "invalid_input")
    assert "suite: Field required" in failed.error
    assert "private" not in failed.error
    assert relay_workspace.nodes()[0].capabilities[0].input_schema == RunTest.model_json_schema()


def test_values_that_json_has_a_form_for_go_both_ways(relay_workspace, serve):
    class When(BaseModel):
        model_config = ConfigDict(strict=True)
        day: datetime.date
        text: str

    serve(action(lambda input: {"next": input.day + datetime.timedelta(1), "text": input.text, "set": {1}}, input=When))
    large = "é" * 1_200_000
    sent = When(day=datetime.date(2030, 1, 31), text=large)
    assert relay_workspace.invoke("run", sent).output == {"next": "2030-02-01", "text": large, "set": [1]}


class Measured(BaseModel):
    value: float


def circular():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"\xff\xfe", "utf-8"),
        (lambda: {"x": float("nan")}, "NaN"),
        (lambda: Measured(value=float("inf")), "NaN or Infinity"),
        (lambda: object(), "unknown type"),
        (lambda: "\udcff", "surrogates"),
        (lambda: "x" * MAX_BYTES, "limit of 4,194,304"),
        (lambda: json.loads("[" * 120 + "]" * 120), "100 levels"),
        (circular, "Circular"),
    ],
)
def test_an_output_that_cannot_be_sent_fails_only_that_invocation(relay_workspace, serve, make, cause):
    runs = []
    serve(lambda: runs.append(1) or make())
    failed = relay_workspace.invoke("run")
    assert (failed.error_code, runs) == ("invalid_output", [1])
    assert cause in failed.error
    assert relay_workspace.invoke("ping").output == "pong"
    assert not relay_workspace.journal.entries(kind="socket", note="closed")


@pytest.mark.parametrize("in_thread", [True, False])
@pytest.mark.parametrize(
    ("error", "text"),
    [
        (ValueError("boom"), "ValueError: boom"),
        (TimeoutError(), "TimeoutError"),
        (SystemExit(3), "SystemExit: 3"),
        (asyncio.CancelledError(), "CancelledError"),
        (Exception("handler_unavailable"), "Exception: handler_unavailable"),
        (OSError("bad name \udcff"), "OSError: bad name \\udcff"),
        (ActionError("No such suite", code="suite_missing"), "suite_missing: No such suite"),
    ],
)
def test_an_exception_becomes_the_error(relay_workspace, serve, in_thread, error, text):
    def raises():
        raise error

    async def raises_async():
        raises()

    serve(raises if in_thread else raises_async)
    assert relay_workspace.invoke("run").error == text
    assert relay_workspace.invoke("ping").output == "pong"


def test_stop_iteration_in_a_thread_does_not_hang_the_caller(relay_workspace, serve):
    serve(lambda: next(iter([])))
    assert "StopIteration" in relay_workspace.invoke("run").error


def test_a_sync_handler_does_not_stall_heartbeats_and_counts_as_load(relay_workspace, serve):
    release = threading.Event()
    serve(lambda: release.wait(20), options=ServeOptions(heartbeat_seconds=0.25), max_concurrency=4)
    relay_workspace.invoke("run", wait=False)
    seen = relay_workspace.journal.entries(frame="action.invoke")[0]["seq"]
    eventually(lambda: len(relay_workspace.journal.entries(after=seen, frame="node.heartbeat")) >= 3)
    assert relay_workspace.nodes()[0].load == 0.25
    release.set()
    assert relay_workspace.wait_for_invocation("run").output is True


@pytest.mark.parametrize("limited", ["action", "node"])
def test_concurrency_is_limited(relay_workspace, serve, limited):
    running, peaks, release = [], [], threading.Event()

    def work():
        running.append(1)
        peaks.append(len(running))
        release.wait(20)
        running.pop()

    serve(action(work, max_concurrency=2)) if limited == "action" else serve(work, max_concurrency=2)
    for _ in range(8):
        relay_workspace.invoke("run", wait=False)
    eventually(lambda: len(peaks) == 2)
    if limited == "action":
        assert relay_workspace.invoke("ping").output == "pong"
    release.set()
    assert [relay_workspace.wait_for_invocation("run").status for _ in range(8)] == ["completed"] * 8
    assert max(peaks) == 2


def test_a_timeout_cancels_an_async_handler(relay_workspace, serve):
    cleaned_up = threading.Event()

    async def slow(ctx: Context):
        assert ctx.deadline - time.monotonic() <= 0.05
        try:
            await asyncio.Event().wait()
        finally:
            cleaned_up.set()

    serve(action(slow, timeout=0.05))
    assert relay_workspace.invoke("run").error == "timeout: the handler took more than 0.05 s"
    assert cleaned_up.wait(10)


def test_a_thread_that_has_timed_out_keeps_its_slot_until_it_returns(relay_workspace, serve):
    steps, release = [], threading.Event()

    def slow(input, ctx):
        steps.append(input["n"])
        if input["n"] == 1:
            steps.append(ctx.cancelled.wait(20))
            release.wait(20)
            steps.append("returned")

    serve(action(slow, timeout=3, max_concurrency=1))  # the second call must finish within it
    assert relay_workspace.invoke("run", {"n": 1}).error_code == "timeout"
    relay_workspace.invoke("run", {"n": 2}, wait=False)
    relay_workspace.invoke("ping")
    release.set()
    assert relay_workspace.wait_for_invocation("run").status == "completed"
    assert steps == [1, True, "returned", 2]


@pytest.mark.parametrize(
    ("input", "text", "output"),
    [
        (None, "🚀 é ship café x3", {"suite": "café", "shards": 3}),
        ({"shards": 8, "suite": "default"}, "ship unit", {"suite": "unit", "shards": 8}),
        (lambda message: {"shards": len(message.text)}, "ship unit x3", {"suite": "unit", "shards": 12}),
    ],
)
def test_a_message_becomes_the_input(relay_workspace, serve, input, text, output):
    serve(echo, on_message("run", match=re.compile(r"ship (?P<suite>\S+)( x(?P<shards>\d))?"), input=input))
    relay_workspace.post("general", text)
    assert relay_workspace.wait_for_invocation("run").output == output


def test_two_triggers_that_both_match_each_give_their_own_input(relay_workspace, serve):
    serve(echo, *(on_message("run", match=word, input={"suite": word}) for word in ("unit", "e2e")))
    relay_workspace.post("general", "unit and e2e")
    assert {relay_workspace.wait_for_invocation("run").output["suite"] for _ in "ab"} == {"unit", "e2e"}


def test_a_trigger_made_by_someone_else_still_gets_its_input(relay_workspace, api, serve):
    serve(echo, on_message("run", channel="ops", match=re.compile(r"ship (?P<suite>\w+)")))
    api.patch(f"/v1/triggers/{relay_workspace.triggers()[0].id}", {"enabled": False})
    api.post("/v1/triggers", {"action_name": "run", "pattern": "ship"})
    relay_workspace.post("ops", "ship unit")
    assert relay_workspace.wait_for_invocation("run").output["suite"] == "unit"


def test_a_trigger_that_cannot_supply_a_field_warns_and_its_failure_names_the_remedy(relay_workspace, serve, caplog):
    serve(echo, on_message("run", match="ship"))
    assert "The trigger for 'run' cannot supply 'suite'" in caplog.text
    relay_workspace.post("general", "ship")
    assert re.match(
        r"invalid_input: suite: Field required.*\(\?P<field>.*input=", relay_workspace.wait_for_invocation().error
    )


def test_strings_match_literally_beside_a_costly_pattern(relay_workspace, serve):
    triggers = [on_message("run", match=match) for match in ("c++", "1+1", "a.b", re.compile("^(x+)+$"))]
    serve(lambda ctx: ctx.message.text, *triggers)
    for text in ("11", "axb", "c", "x" * 100 + "!", "c++", "1+1", "a.b"):
        relay_workspace.post("general", text)
    assert {relay_workspace.wait_for_invocation("run").output for _ in range(3)} == {"c++", "1+1", "a.b"}
    assert len(relay_workspace.invocations()) == 3
    assert relay_workspace.journal.entries(reason="pattern_overrun")


@pytest.mark.parametrize("style", ["async", "sync", "workspace"])
def test_a_reply_that_matches_the_trigger_does_not_fire_it(relay_workspace, serve, style):
    async def in_async(ctx: Context):
        return (await ctx.send_message("#deploys", "ship done", data={"n": 1})).id

    def in_sync(ctx: Context):
        ctx.send_message(to="deploys", text="ship done", data={"n": 1})

    async def through_workspace():
        async with Workspace(relay_workspace.connection) as workspace:
            await workspace.post("#deploys", "ship done", data={"n": 1})

    serve(
        {"async": in_async, "sync": in_sync, "workspace": through_workspace}[style],
        on_message("run", channel="#deploys", match="ship"),
    )
    relay_workspace.post("#deploys", "ship it")
    invocation = relay_workspace.wait_for_invocation("run")
    _, reply = relay_workspace.messages("#deploys")
    assert reply.metadata == {"n": 1, "action_invocation_id": invocation.invocation_id}
    assert reply.agent_name == "builder" or style == "workspace"
    assert relay_workspace.journal.entries(message_id=reply.id, reason="loop_guard")


def test_a_reply_may_be_allowed_to_fire_and_to_come_from_another_agent(relay_workspace, serve, alice):
    async def hand_on(input, ctx):
        await ctx.send_message("general", "ping", allow_triggers=True, **input)

    serve(hand_on, on_message("ping", match="ping"))
    assert "agent_not_found" in relay_workspace.invoke("run", {"from_": "nobody"}).error
    relay_workspace.invoke("run", {"from_": "alice"})
    assert relay_workspace.wait_for_invocation("ping").input["message"]["agent_name"] == "alice"


def test_checkout_paths_stay_out_of_frames_the_roster_and_logs(relay_workspace, api, serve, wire, caplog, tmp_path):
    real, link = tmp_path / "private-real", tmp_path / "private-link"
    real.mkdir()
    link.symlink_to(real)
    (real / "work.py").write_text("def read(folder):\n    return (folder.resolve() / 'missing').read_text()\n")
    module = {}
    exec(compile((real / "work.py").read_text(), str(real / "work.py"), "exec"), module)

    class Job(BaseModel):
        repo: str
        folder: str = str(link)

    def handler(input: Job, ctx: Context):
        ctx.progress(f"reading {ctx.repo_path(input.repo)} on {ctx}")
        module["read"](ctx.repo_path(input.repo))

    caplog.set_level(logging.DEBUG, "relay_sdk.fleet")
    serve(handler, repo_paths={"acme/api": f"{link}/"})
    assert relay_workspace.invoke("run", {"repo": "acme/api"}).error.endswith("directory: '<acme/api>/missing'")
    assert relay_workspace.invoke("run", {"repo": "acme/web"}).error_code == "unmapped_repo"
    assert relay_workspace.nodes()[0].repo_keys == ["acme/api"]
    logged = str([vars(record) for record in caplog.records])
    assert "<acme/api>/work.py" in logged
    assert "private-" not in str([wire.received, wire.sent, api.get("/v1/nodes"), logged])


def test_log_events_carry_fields_but_no_input_or_output(relay_workspace, serve, caplog):
    caplog.set_level(logging.DEBUG, "relay_sdk.fleet")
    serve(echo)
    done, failed = relay_workspace.invoke("run", {"suite": "hush"}), relay_workspace.invoke("run", {"shards": "hush"})
    records = [record for record in caplog.records if record.name == "relay_sdk.fleet"]
    assert [(record.levelname, record.getMessage()) for record in records] == [
        ("DEBUG", 'Capability "run" registered'),
        ("DEBUG", 'Capability "ping" registered'),
        ("INFO", 'Fleet node "builder" registered provider "builder" with 2 capabilities.'),
        ("INFO", 'Action "run" invoked'),
        ("INFO", 'Action "run" completed'),
        ("INFO", 'Action "run" invoked'),
        ("WARNING", 'Action "run" failed'),
    ]
    subset(vars(records[0]), node="builder", capability="run", kind="action")
    subset(vars(records[2]), node="builder", capabilities=2)
    subset(vars(records[4]), event="action.completed", action="run", kind="action", invocationId=done.invocation_id)
    subset(vars(records[6]), error=failed.error, invocationId=failed.invocation_id)
    assert all(isinstance(records[at].ms, int) for at in (4, 6))
    assert "hush" not in str([vars(record) for record in records])


@pytest.mark.parametrize("listening", [True, False])
async def test_callbacks_get_the_messages_and_without_them_the_node_is_silent(
    relay_workspace, capfd, caplog, listening
):
    logged, warned = [], []
    callbacks = {"log": logged.append, "warn": warned.append} if listening else {}
    node = define_node(name="builder", capabilities={"run": lambda: sys.exit("no")})
    async with (
        start_serve_node(node, relay_workspace.connection, **callbacks),
        Workspace(relay_workspace.connection) as workspace,
    ):
        await workspace.invoke("run", check=False)
    assert (logged[-1:], warned) == ((['Action "run" invoked'], ['Action "run" failed']) if listening else ([], []))
    assert (*capfd.readouterr(), caplog.text) == ("", "", "")
