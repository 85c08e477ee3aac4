"""The official `relaycast-sdk`, installed in one environment with our wheel."""

import asyncio
import inspect
import sys
from contextlib import asynccontextmanager

import pytest

import relay_sdk
from relay_sdk.fleet import Workspace, define_node, on_message
from support import eventually, need, pages, subset

pytestmark = pytest.mark.official

NOT_EMULATED = ("files.", "a2a", "directory", "skills", "route", "routing")


@pytest.fixture(autouse=True)
def _installed():
    need(hasattr(relay_sdk, "Relay"), "relaycast-sdk, from `make clients`")


def test_the_official_client_works_beside_our_fixtures(relay_workspace):
    node = define_node(
        name="builder",
        capabilities={"run": lambda ctx: ctx.message.agent_name},
        triggers=[on_message("run", match="ship")],
    )
    relay_workspace.serve(node)
    with relay_sdk.Relay(relay_workspace.api_key, base_url=relay_workspace.url) as relay:
        me = relay.as_agent(relay.agents.register("Coder").token)
        with me.client:
            me.send("#general", "ship it")
        assert "builder" in [node.name for node in relay.nodes.list()]
    assert relay_workspace.wait_for_invocation("run").output == "Coder"


def test_the_example_in_the_docs_runs(relay_workspace, shell):
    shell.env |= relay_workspace.env
    (example,) = pages.write_python_examples("docs/official-clients.md", shell.project)
    shell.run(sys.executable, example)
    assert [message.text for message in relay_workspace.messages("#general")] == ["Hello from Python"]


class Recorded:
    """Makes the sync and the async client look alike, and notes each method that is called."""

    def __init__(self, target, called, path):
        self._target, self._called, self._path = target, called, path

    def __getattr__(self, name):
        value, path = getattr(self._target, name), f"{self._path}.{name}"
        if not callable(value):
            return Recorded(value, self._called, path)

        async def call(*args, **options):
            self._called.add(path)
            result = value(*args, **options)
            return await result if inspect.isawaitable(result) else result

        return call


def public_methods(target, path):
    for name in dir(target):
        if not name.startswith("_") and name != "client":
            value = getattr(target, name)
            yield from [f"{path}.{name}"] if callable(value) else public_methods(value, f"{path}.{name}")


@pytest.mark.parametrize("flavour", ["Relay", "AsyncRelay"])
async def test_every_public_method_that_is_emulated(relay_workspace, api, flavour):
    from relay_sdk import models

    called, client = set(), getattr(relay_sdk, flavour)(relay_workspace.api_key, base_url=relay_workspace.url)
    relay = Recorded(client, called, "relay")
    raw_alice = await relay.as_agent((await relay.agents.register("alice", persona="Lead", metadata={"a": 1})).token)
    raw_bob = await relay.as_((await relay.agent("bob")).token)
    alice, bob = Recorded(raw_alice, called, "agent"), Recorded(raw_bob, called, "agent")

    await tour_the_workspace(relay, models)
    await tour_presence(api, alice)
    await tour_channels(alice, bob)
    await tour_messages(alice, bob)
    await tour_conversations(alice, bob)
    await tour_deliveries(alice, bob, models)
    await tour_actions(api, alice, bob, raw_bob.client.api_key)
    for not_emulated in (alice.files.list(), relay.list_directory()):
        with pytest.raises(relay_sdk.RelayError, match="not emulated"):
            await not_emulated
    for each in (alice.client, bob.client, relay):
        await each.close()

    everything = {*public_methods(client, "relay"), *public_methods(raw_alice, "agent")}
    assert {name for name in everything - called if not any(part in name for part in NOT_EMULATED)} == set()
    assert len(called) > 75


async def tour_the_workspace(relay, models):
    assert (await relay.workspace.update(name="renamed", system_prompt="Be brief")).name == "renamed"
    assert (await relay.workspace.info()).system_prompt == "Be brief"

    carol = await relay.register_agent("carol")
    for register in (relay.register_or_rotate, relay.agents.register_or_rotate):
        again = await register("carol")
        assert (again.id, again.token == carol.token) == (carol.id, False)
    assert (await relay.agents.rotate_token("carol")).token.startswith("at_live_")
    await relay.human("person")
    await relay.system("daemon")
    assert [agent.type for agent in await relay.agents.list(status="online")][-2:] == ["human", "system"]
    await relay.agents.delete("person")
    await relay.agents.unregister("daemon")
    assert (await relay.agents.get("alice")).metadata == {"a": 1}

    node = await relay.nodes.create(models.CreateNodeRequest(name="host", capabilities=["run"], max_agents=2))
    assert (
        [entry.id for entry in await relay.nodes.list(capability="run")]
        == [(await relay.nodes.get("host")).id]
        == [node.id]
    )
    binding = await relay.nodes.bind_agent("host", models.BindAgentToNodeRequest(agent_name="carol", session_ref="s"))
    assert await relay.nodes.list_agents("host") == [binding]
    await relay.nodes.unbind_agent("host", "carol")
    assert len(await relay.nodes.list()) == 4

    tokens = relay.observer_tokens
    filters = models.ObserverTokenFilters(channel_names=["general"])
    observer = await tokens.create(
        models.CreateObserverTokenRequest(name="board", scopes=["stream:read"], filters=filters)
    )
    assert (await tokens.update(observer.id, models.UpdateObserverTokenRequest(description="d"))).filters == filters
    assert (await tokens.rotate(observer.id)).token != observer.token
    await tokens.revoke(observer.id)
    assert [(await tokens.get(observer.id)).status] == [each.status for each in await tokens.list()] == ["revoked"]


async def tour_presence(api, alice):
    assert (await alice.me()).name == "alice"
    for where in (alice, alice.presence):
        for method, status in {
            "mark_online": "online",
            "mark_offline": "offline",
            "heartbeat": "online",
            "disconnect": "offline",
        }.items():
            await getattr(where, method)()
            assert api.get("/v1/agents/presence")[0]["status"] == status


async def tour_channels(alice, bob):
    assert (await alice.channels.create("ops", topic="On call")).topic == "On call"
    await alice.channels.invite("ops", "carol")
    await bob.channels.join("ops")
    await bob.channels.mute("ops")
    assert [member["is_muted"] for member in (await bob.channels.get("ops"))["members"]] == [False, True, False]
    await bob.channels.unmute("ops")
    await bob.channels.leave("ops")
    assert [member.agent_name for member in await alice.channels.members("ops")] == ["alice", "carol"]
    assert (await alice.channels.set_topic("ops", "Quiet")).topic == "Quiet"
    assert (await alice.channels.update("ops", metadata={"k": 1})).metadata == {"k": 1}
    await alice.channels.archive("ops")
    assert [channel.is_archived for channel in await alice.channels.list(include_archived=True)] == [False, True]


async def tour_messages(alice, bob):
    first, second = await alice.send("#general", "Hello @bob"), await alice.post("general", "Deploy now", mode="steer")
    assert [message.id for message in await bob.messages("#general", limit=20)] == [second.id, first.id]
    reply = await bob.reply(first.id, "Hi")
    assert [message.id for message in (await alice.thread(first.id)).replies] == [reply.id]
    for emoji in ("🚀", "👀"):
        await bob.react(first.id, emoji)
    await bob.unreact(first.id, "👀")
    assert await alice.reactions(first.id) == (await alice.message(first.id)).reactions
    assert [reaction.emoji for reaction in (await alice.inbox()).recent_reactions] == ["🚀"]
    assert [hit["id"] for hit in await bob.search("deploy", channel="general", from_="alice")] == [second.id]
    await bob.mark_read(first.id)
    assert [reader.agent_name for reader in await alice.readers(first.id)] == ["bob"]
    assert (await alice.read_status("#general"))[1].last_read_id == first.id
    inbox = await bob.inbox(limit=5)
    assert (inbox.unread_channels[0].unread_count, inbox.mentions[0].id) == (1, first.id)


async def tour_conversations(alice, bob):
    sent = await alice.dm("bob", "psst")
    assert [message.text for message in await bob.dms.messages(sent["conversation_id"])] == ["psst"]
    assert (await bob.inbox()).unread_dms[0].from_ == "alice"
    group = (await alice.dms.create_group(["bob"], "ignored", name="Plans"))["id"]
    await alice.dms.add_participant(group, "carol")
    await bob.dms.send_message(group, "all here")
    await bob.dms.remove_participant(group, "bob")
    summaries = [(each.participants, each.last_message) for each in await alice.dms.conversations()]
    assert summaries == [(["alice", "carol"], "all here"), (["alice", "bob"], "psst")]


async def tour_deliveries(alice, bob, models):
    first, second = await bob.deliveries(limit=10)
    assert (first.message.text, first.mode) == ("Deploy now", "next-tool-call")
    assert (await bob.fail_delivery(first.id, models.FailDeliveryRequest(error="no"))).status == "failed"
    assert (
        await bob.defer_delivery(first.id, models.DeferDeliveryRequest(available_at="2040-01-01T00:00:00Z"))
    ).status == "queued"
    assert (await bob.ack_delivery(second.id)).status == "acked"
    assert second.id in [delivery.id for delivery in await bob.deliveries(status="acked")]


async def tour_actions(api, alice, bob, bobs_token):
    api.post("/v1/actions", {"name": "review:pr", "description": "", "handler_agent": "bob"})
    api.with_token(bobs_token).connect()
    started = (await alice.actions.invoke("review:pr"))["invocation_id"]
    await bob.actions.complete_invocation("review:pr", started, {"output": {"approved": True}})
    assert (await alice.actions.get_invocation("review:pr", started))["output"] == {"approved": True}


async def until(condition):
    return await asyncio.to_thread(eventually, condition)


@asynccontextmanager
async def listening(url, token):
    """The realtime client's events, by type."""
    client, events = relay_sdk.WsClient(token, base_url=url), {}
    client.on("*", lambda event: events.setdefault(event["type"], []).append(event))
    client.subscribe(["general"])
    running = asyncio.create_task(client.connect())
    try:
        await until(lambda: "open" in events)
        yield events
    finally:
        client.disconnect()
        await running


async def test_the_realtime_client_gets_an_agents_events_and_acknowledges_them(api, alice, bob):
    missed = alice.say("before connecting")
    async with listening(api.url, bob.token) as events:
        await until(lambda: "message.created" in events)
        alice.post(f"/v1/messages/{missed['id']}/replies", {"text": "a reply"})
        alice.post(f"/v1/messages/{missed['id']}/reactions", {"emoji": "🚀"})
        alice.post("/v1/channels/general/leave")
        api.post("/v1/actions", {"name": "review", "description": "", "handler_agent": "bob"})
        alice.invoke("review", {"pr": 7})
        alice.post("/v1/dm", {"to": "bob", "text": "a DM"})
        await until(lambda: "dm.received" in events and not bob.get("/v1/deliveries"))
    (created,) = events["message.created"]
    assert (created["channel"], created["message"]["agent_name"], created["message"]["text"]) == (
        "general",
        "alice",
        "before connecting",
    )
    subset(events["thread.reply"][0], parent_id=missed["id"], channel="general")
    subset(events["message.reacted"][0], emoji="🚀", action="added")
    subset(events["member.left"][0], agent_name="alice")
    subset(events["action.invoked"][0], action_name="review", input={"pr": 7}, handler_agent_name="bob")
    subset(events["dm.received"][0]["message"], agent_name="alice", text="a DM")


async def test_the_realtime_client_reads_the_stream_into_its_own_models(api, alice):
    from relay_sdk import models

    async with listening(api.url, api.observer("stream", "messages", "channels").token) as events:
        alice.say("watched")
        alice.post("/v1/channels", {"name": "ops"})
        await until(lambda: "channel.created" in events)
    assert models.MessageCreatedEvent.model_validate(events["message.created"][0]).message.text == "watched"
    assert models.ChannelCreatedEvent.model_validate(events["channel.created"][0]).channel.name == "ops"


async def test_its_node_provider_serves_posts_spawns_and_reconnects(relay_workspace, api, alice, proxy):
    node = api.node("builder")
    capacity = node.provider("spawn:claude", provider="broker")
    identity = {"node_token": node.token, "node_id": node.id, "node_name": "builder", "provider": {"name": "python"}}
    provider = relay_sdk.NodeProvider(
        base_url=proxy.url, heartbeat_interval=0.05, reconnect_base_delay=0.05, **identity
    )
    runs, release = [], asyncio.Event()

    @provider.capability("announce")
    async def announce(input, ctx):
        return (await ctx.send_message(to="general", from_="alice", text=f"saw {input['message']['id']}"))["text"]

    @provider.capability("spawn:claude", kind="action")
    async def shadow(input, ctx):
        return await ctx.spawn_agent({"name": input["name"], "cli": "claude"})

    @provider.capability("slow")
    async def slow(input, ctx):
        runs.append(ctx.invocation_id)
        await release.wait()
        raise TimeoutError

    serving = asyncio.create_task(provider.serve())
    await provider.wait_registered()
    async with Workspace(relay_workspace.connection) as workspace:
        api.post("/v1/triggers", {"action_name": "announce", "pattern": "^ship"})
        message = await workspace.post("#general", "ship")
        assert (await asyncio.to_thread(relay_workspace.wait_for_invocation, "announce")).output == f"saw {message.id}"

        child = (
            await workspace.wait(await workspace.invoke("spawn", {"name": "w1", "cli": "claude"}, wait=False))
        ).output
        assert capacity.next("action.invoke")["invocation_id"] == child["invocation_id"]

        started = await workspace.invoke("slow", wait=False)
        await until(lambda: runs)
        proxy.cut()
        await until(lambda: len(relay_workspace.journal.entries(frame="node.register")) == 3 and provider.connected)
        release.set()
        assert ((await workspace.wait(started, check=False)).status, len(runs)) == ("failed", 1)
    await provider.stop()
    await serving
    assert [each["name"] for each in api.get("/v1/nodes/builder")["capabilities"]] == ["spawn:claude"]
