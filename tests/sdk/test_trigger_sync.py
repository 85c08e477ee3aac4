"""A node keeps its own triggers right, and leaves everybody else's."""

import asyncio
import dataclasses

from relay_sdk.fleet import ServeOptions, define_node, on_message, start_serve_node
from support import eventually


def node(*words, name="builder"):
    triggers = [on_message("run", channel="#deploys", match=word) for word in words]
    return define_node(name=name, capabilities={"run": lambda ctx: ctx.message.text}, triggers=triggers)


def patterns(workspace):
    return [trigger.pattern for trigger in workspace.triggers()]


def test_restarts_add_nothing_and_a_removed_trigger_goes(relay_workspace):
    relay_workspace.serve(node("ship", "old")).stop()
    ids = [trigger.id for trigger in relay_workspace.triggers()]
    relay_workspace.serve(node("ship", "old", "ship")).stop()
    assert [trigger.id for trigger in relay_workspace.triggers()] == ids
    served = relay_workspace.serve(node("ship"))
    assert [trigger.id for trigger in relay_workspace.triggers()] == ids[:1]
    for text in ("old", "ship"):
        relay_workspace.post("#deploys", text)
    assert relay_workspace.wait_for_invocation("run").output == "ship"
    assert len(relay_workspace.invocations()) == 1
    served.stop()
    relay_workspace.serve(node())
    assert patterns(relay_workspace) == []


def test_other_peoples_triggers_are_used_but_never_removed(relay_workspace, api):
    for pattern in ("theirs", "shared"):
        api.post("/v1/triggers", {"action_name": "run", "channel": "deploys", "pattern": pattern, "mention": False})
    relay_workspace.serve(node("shared", "mine")).stop()
    assert patterns(relay_workspace) == ["theirs", "shared", "mine"]
    relay_workspace.serve(node())
    assert patterns(relay_workspace) == ["theirs", "shared"]


def test_an_operators_edit_or_disable_stands(relay_workspace, api, caplog):
    relay_workspace.serve(node("a", "b")).stop()
    first, second = relay_workspace.triggers()
    api.patch(f"/v1/triggers/{first.id}", {"enabled": False})
    api.patch(f"/v1/triggers/{second.id}", {"pattern": "edited"})
    relay_workspace.serve(node("a"))
    assert [(trigger.pattern, trigger.enabled) for trigger in relay_workspace.triggers()] == [
        ("a", False),
        ("edited", True),
    ]
    assert f'Trigger {first.id} for "run" is disabled' in caplog.text


def test_a_trigger_stays_while_another_live_node_declares_it(relay_workspace):
    first, second = relay_workspace.serve(node("ship")), relay_workspace.serve(node("ship", name="twin"))
    first.stop()
    relay_workspace.serve(node()).stop()
    assert patterns(relay_workspace) == ["ship"]
    second.stop()
    relay_workspace.serve(node())
    assert patterns(relay_workspace) == []


async def test_nodes_on_several_machines_that_start_together_leave_one_trigger(relay_workspace, tmp_path):
    running = [
        start_serve_node(node("ship", name=name), dataclasses.replace(relay_workspace.connection, home=tmp_path / name))
        for name in "abcd"
    ]
    await asyncio.gather(*(each.ready() for each in running))
    assert patterns(relay_workspace) == ["ship"]
    for each in running:
        await each.stop()


async def test_a_trigger_whose_answer_was_lost_is_not_made_twice_and_is_still_ours(relay_workspace, proxy):
    connection, warnings = dataclasses.replace(relay_workspace.connection, url=proxy.url), []
    proxy.to_client = lambda data: None if b'"data":{"id":"trg_' in data else data
    async with start_serve_node(node("ship"), connection, warn=warnings.append):
        assert warnings[0].startswith("Fleet trigger sync skipped: No answer")
        await asyncio.to_thread(
            eventually, lambda: len(relay_workspace.journal.entries(path="/v1/channels", method="GET")) == 2
        )
    assert patterns(relay_workspace) == ["ship"]
    async with start_serve_node(node(), connection, options=ServeOptions()):
        assert patterns(relay_workspace) == []


def test_a_message_posted_during_a_restart_waits_for_the_node(relay_workspace):
    relay_workspace.serve(node("ship")).stop(deregister=False)
    relay_workspace.post("#deploys", "ship now")
    relay_workspace.wait_until(lambda: relay_workspace.invocations(status="pending"))
    relay_workspace.serve(node("ship"))
    assert relay_workspace.wait_for_invocation("run").output == "ship now"
