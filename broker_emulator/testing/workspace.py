"""A test's handle on its workspace."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from broker_emulator.testing.background import BackgroundLoop
from broker_emulator.testing.control import Control
from broker_emulator.testing.crewx import CrewX
from broker_emulator.testing.journal import describe
from broker_emulator.testing.lab import Lab
from broker_emulator.testing.variables import client_variables
from broker_emulator.testing.waiting import poll
from relay_sdk.fleet import (
    Agent,
    BrokerError,
    Connection,
    FleetError,
    Invocation,
    InvocationTimeout,
    Message,
    Node,
    NodeDefinition,
    RunningNode,
    ServeOptions,
    Trigger,
    UnverifiedSpawn,
    Worker,
    Workspace,
    start_serve_node,
)
from relay_sdk.fleet.spawning.placing import Spawn
from relay_sdk.fleet.workspace import Input
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import mask_tokens

if TYPE_CHECKING:
    from broker_emulator.testing.bridge import Bridge

T = TypeVar("T")

TIMEOUT = 10.0
_JOURNAL_LINES = 25


class ServedNode:
    """A node that is being served in the background."""

    def __init__(self, loop: BackgroundLoop, running: RunningNode) -> None:
        self._loop = loop
        self._running = running

    @property
    def name(self) -> str:
        return self._running.name

    @property
    def error(self) -> BaseException | None:
        """What ended the node, if it has ended by itself."""
        return self._running.done.exception() if self._running.done.done() else None

    def stop(self, *, deregister: bool = True) -> None:
        self._loop.run(self._running.stop(deregister=deregister))


class RelayWorkspace(Lab):
    """Each method blocks until it is done, in plain and async tests alike. Handlers run on a background thread."""

    def __init__(self, control: Control, loop: BackgroundLoop, created: Json, home: Path) -> None:
        super().__init__(control, created["id"])
        api_key = created["api_key"]
        self.slug: str = created["slug"]
        self.user_token: str = created["user_token"]
        """A CrewX administrator's."""
        self.crewx = CrewX(control, self.slug, self.user_token)
        self.api_key: str = api_key
        self.connection = Connection(self.url, api_key, home=home)
        """For `Workspace` and `start_serve_node`. Its state is kept in a temporary folder."""
        self.env = client_variables(self.url, api_key) | {"RELAYLAB_HOME": str(home)}
        """For child processes. It also blanks an identity that they would otherwise inherit."""
        self.env |= {"RELAY_NODE_TOKEN": "", "RELAY_NODE_ID": "", "RELAY_AGENT_TOKEN": ""}
        self.closed = False
        self._loop = loop
        self._client = Workspace(self.connection)
        self._bridges = ExitStack()
        self._machines: list[Bridge] = []
        self._served: list[ServedNode] = []
        self._returned: set[str] = set()
        self._passed: dict[str | None, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop its nodes and Bridges, and delete it."""
        if not self.closed:
            self.closed = True
            with ExitStack() as stack:
                stack.callback(self._delete)
                stack.callback(lambda: self._loop.run(self._client.close()))
                stack.callback(self._bridges.close)
                for node in self._served:
                    stack.callback(node.stop)

    def serve(
        self, node: NodeDefinition, *, options: ServeOptions | None = None, logger: logging.Logger | None = None
    ) -> ServedNode:
        """Serve a node, and return once it is registered and its triggers are in place."""

        async def start() -> RunningNode:
            log = logger or logging.getLogger("relay_sdk.fleet")
            running = start_serve_node(
                node, self.connection, logger=log, options=options or ServeOptions(grace_seconds=2)
            )
            return await running.__aenter__()

        self._served.append(ServedNode(self._loop, self._loop.run(start())))
        return self._served[-1]

    def post(self, channel: str, text: str, *, data: dict[str, Any] | None = None) -> Message:
        """Post as a person would. The channel is made if there is none; `@name` sends a DM."""
        message = self._loop.run(self._client.post(channel, text, data=data, create=True))
        self._returned.add(message.id)
        return message

    def invoke(
        self, action: str, input: Input = None, *, node: str | None = None, timeout: float = TIMEOUT, wait: bool = True
    ) -> Invocation:
        """Run an action. The invocation is returned whether it completed or failed."""
        __tracebackhide__ = True
        try:
            invocation = self._loop.run(
                self._client.invoke(action, input, node=node, timeout=timeout, wait=wait, check=False)
            )
        except InvocationTimeout as error:
            raise self._gave_up(str(error)) from None
        if wait:
            self._returned.add(invocation.invocation_id)
        return invocation

    def spawn(self, harness: str | None = None, *, name: str, **options: Unpack[Spawn]) -> Worker:
        """Start a worker, and return once it is ready. Raises SpawnFailed or SpawnUnconfirmed."""
        return self._loop.run(self._client.spawn(harness, name=name, **options))

    def spawn_unverified(self, harness: str | None = None, *, name: str, **options: Unpack[Spawn]) -> UnverifiedSpawn:
        """The same, with no wait for readiness from a node that runs its own workers."""
        return self._loop.run(self._client.spawn(harness, name=name, verify_ready=False, **options))

    def subscribe(self, worker: Worker, channel: str) -> None:
        self._loop.run(self._client.subscribe(worker, channel))

    def release(self, worker: Worker | str, *, delete_agent: bool = False) -> None:
        self._loop.run(self._client.release(worker, delete_agent=delete_agent))

    def wait_for_message(self, channel: str, *, sender: str | None = None, timeout: float = TIMEOUT) -> Message:
        """The oldest of the latest 100 messages that this or `post` has not returned yet. `@name` is a DM."""
        __tracebackhide__ = True

        def arrived() -> Message | None:
            try:
                fresh = (each for each in self.messages(channel) if each.id not in self._returned)
            except BrokerError as error:
                if error.code != "channel_not_found":
                    raise
                return None
            return next((each for each in fresh if sender in (None, each.agent_name)), None)

        what = f"a message from {sender} in {channel}" if sender else f"a message in {channel}"
        message = self.wait_until(arrived, what, timeout=timeout)
        self._returned.add(message.id)
        return message

    def wait_for_invocation(self, action: str | None = None, *, timeout: float = TIMEOUT) -> Invocation:
        """The oldest finished invocation, completed or failed, that this or `invoke` has not returned yet."""
        __tracebackhide__ = True

        def finished() -> Invocation | None:
            return next((each for each in self._not_returned(action) if each.finished), None)

        what = f"an invocation of {action!r} to finish" if action else "an invocation to finish"
        try:
            invocation = self.wait_until(finished, what, timeout=timeout)
        except AssertionError as error:
            offered = sorted({each.name for node in self.nodes() for each in node.capabilities})
            if action not in (None, "spawn", "release", *offered):
                error.add_note(f"No node offers {action!r}. They offer: {', '.join(offered) or 'nothing'}.")
            raise
        self._returned.add(invocation.invocation_id)
        return invocation

    def wait_until(
        self, condition: Callable[[], T | None], what: str = "a condition", *, timeout: float = TIMEOUT
    ) -> T:
        """Poll until the condition gives something true, and return that.

        Fails with the recent journal and the daemons' logs, and at once if a daemon has ended by itself.
        """
        __tracebackhide__ = True

        def met() -> T | None:
            crashed = [(bridge, bridge.process) for bridge in self._machines if bridge.crashed]
            if not (result := condition()):
                for bridge, process in crashed:
                    if process is not None and process is bridge.process:  # the condition may have started another
                        raise self._gave_up(
                            f"A daemon exited with status {process.returncode}, while waiting for {what}."
                        )
            return result

        if not (result := poll(met, timeout)):
            raise self._gave_up(f"Waited {timeout:g} s for {what}.")
        return result

    def invocations(self, action: str | None = None, *, status: str | None = None) -> list[Invocation]:
        """The latest 10,000, oldest first."""
        found = self._control.call("GET", f"/{self.id}/invocations", action=action, status=status, limit=10_000)
        return [Invocation.model_validate(entry) for entry in reversed(found["invocations"])]

    def messages(self, channel: str) -> list[Message]:
        """The latest 100, oldest first."""
        return self._loop.run(self._client.messages(channel, limit=100))

    def nodes(self) -> list[Node]:
        return self._loop.run(self._client.nodes())

    def agents(self) -> list[Agent]:
        return self._loop.run(self._client.agents())

    def triggers(self) -> list[Trigger]:
        return self._loop.run(self._client.triggers())

    def review(self) -> tuple[list[str], list[Json]]:
        """For the end of a test: where hosted would have differed, and the faults that never fired."""
        with suppress(FleetError):  # the test may have deleted it, or stopped the emulator
            notes = {entry["note"]: None for entry in self.journal.entries(kind="departure")}
            return [*notes], self.faults.unfired()
        return [], []

    def bridge(self, *, url: str | None = None) -> "Bridge":
        """A newly enrolled machine, whose daemon is not started yet. It is stopped with the workspace."""
        from broker_emulator.testing.bridge import Bridge

        root = Path(self._bridges.enter_context(tempfile.TemporaryDirectory(prefix="bridge-")))
        self._machines.append(self._bridges.enter_context(Bridge(self.crewx, root, url=url, explain=self._recent)))
        return self._machines[-1]

    def _not_returned(self, action: str | None) -> Iterator[Invocation]:
        """Oldest first. It reads on from the last of an unbroken run of returned ones, so a long test stays quick."""
        after, limit, unbroken = self._passed.get(action, ""), 10, True
        while True:
            page = self._control.call("GET", f"/{self.id}/invocations", action=action, after=after, limit=limit)
            for entry in page["invocations"]:
                after = entry["seq"]
                if entry["invocation_id"] not in self._returned:
                    unbroken = False
                    yield Invocation.model_validate(entry)
                elif unbroken:
                    self._passed[action] = after
            if len(page["invocations"]) < limit:
                return
            limit = 1000

    def _delete(self) -> None:
        with suppress(BrokerError):  # the test may have deleted it
            self._control.call("DELETE", f"/{self.id}")

    def _gave_up(self, problem: str) -> AssertionError:
        ended = [f"The node {node.name!r} has stopped: {node.error}" for node in self._served if node.error]
        logs = [line for bridge in self._machines for line in bridge.recent_logs()]
        return AssertionError(mask_tokens("\n".join([problem, *ended, *logs, *self._recent()])))

    def _recent(self) -> list[str]:
        """Without the successful reads, most of which are the wait's own."""
        entries = [entry for entry in self.journal.entries() if entry.get("method") != "GET" or "code" in entry]
        return ["The journal ends with:", *(f"  {describe(entry)[:240]}" for entry in entries[-_JOURNAL_LINES:])]
