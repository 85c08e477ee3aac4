"""One worker, from its registration until its processes and files have gone."""

import asyncio
import re
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path

from relay_sdk.fleet.connection import Connection
from relay_sdk.fleet.errors import BrokerError, FleetError, SpawnFailed
from relay_sdk.fleet.events import Events
from relay_sdk.fleet.spawning.plan import Plan
from relay_sdk.fleet.tools import messaging_tools
from relay_sdk.fleet.workers import prompts, scratch
from relay_sdk.fleet.workers.membership import Membership
from relay_sdk.fleet.workers.prompts import Prompt
from relay_sdk.fleet.workspace import Workspace
from relay_sdk.harness import HarnessError, Launch, RunLog, Session, load_driver
from relay_sdk.harness.tools.loopback import serve_tools
from relay_sdk.wire.codec import Json


class HostedWorker:
    _session: Session | None = None

    def __init__(self, plan: Plan, member: Membership, events: Events, home: Path) -> None:
        self.member = member
        self.ready: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        """The spawn's output. If it raises SpawnFailed, nothing of the worker is left."""
        self._plan = plan
        self._events = events
        self._home = home
        self._inbox: asyncio.Queue[Json] = asyncio.Queue()
        self._received = self._answered = 0
        self._prompt: Prompt | None = None
        self._budget = prompts.Budget()
        self._idle = asyncio.Event()
        self._reason: str | None = None
        self._forget = False
        self._limit: asyncio.Timeout | None = None
        self.life = asyncio.create_task(self._live())

    @property
    def starting(self) -> bool:
        return not self.ready.done() and self._reason is None

    def receive(self, frame: Json) -> None:
        """What is not acknowledged comes again after a reconnect. It gets no second turn."""
        self._inbox.put_nowait(frame if frame["seq"] > self._received else {})
        self._received = max(self._received, frame["seq"])

    async def end(self, reason: str, *, grace: float = 0, forget: bool = False) -> None:
        self._reason, self._forget = self._reason or reason, self._forget or forget
        if grace and self.ready.done():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), grace)
        self._interrupt()
        await asyncio.wait([self.life])

    async def end_if_deleted(self) -> None:
        if await self.member.is_deleted():
            await self.end("its agent was deleted")

    def _interrupt(self, reason: str | None = None) -> None:
        """Through a timeout rather than by cancelling the task, which could then be cut off while it cleans up."""
        self._reason = self._reason or reason
        if self._limit is not None and not self._limit.expired():
            self._limit.reschedule(0)

    async def _live(self) -> None:
        failure = None
        try:
            async with AsyncExitStack() as stack:
                try:
                    async with asyncio.timeout(0 if self._reason else None) as self._limit:
                        await self._work(await self._start(stack))
                finally:
                    self._limit = None
                    self._idle.set()
        except TimeoutError:
            cause = "spawn_released_before_ready" if self._reason == "released" else "start_interrupted"
            failure = SpawnFailed(cause, f"The worker was stopped before it was ready: {self._reason}")
        except SpawnFailed as error:
            failure = error
        except Exception as error:
            failure = SpawnFailed(getattr(error, "code", "start_failed"), self._describe(error))
        was_ready, released = self.ready.done(), self._reason == "released"
        await self.member.leave(forget=self._forget or not was_ready, released=released and was_ready)
        name, reason = self._plan.name, self._reason or str(failure)
        if not was_ready:
            self.ready.set_exception(failure or SpawnFailed("start_failed", reason))
        elif reason in ("released", "node_stopped"):
            self._events.info("worker.stopped", f'Worker "{name}" stopped', worker=name, reason=reason)
        else:
            self._events.warn("worker.exited", f'Worker "{name}" exited: {reason}', worker=name, error=reason)

    async def _start(self, stack: AsyncExitStack) -> Session:
        plan = self._plan
        driver = await asyncio.to_thread(load_driver, plan.launch.harness)
        folder = stack.enter_context(scratch.folder(self._home))
        launch = await plan.complete(plan.launch, folder) if plan.complete else plan.launch
        await self.member.join()
        launch = await self._as_an_agent(launch, driver, stack)
        file = re.sub(r"[^\w.-]", "_", f"{plan.name[:50]}-{self.member.spawn_id}")
        self._log = RunLog(self._home / "logs" / "workers" / f"{file}.log")
        session = self._session = driver(launch, folder, self._log)
        stack.push_async_callback(self._close, session)
        await session.start()
        session.lost.add_done_callback(self._lost)
        return session

    async def _as_an_agent(self, launch: Launch, driver: type[Session], stack: AsyncExitStack) -> Launch:
        """It gets its own token, and never the node's or the workspace's."""
        url, token = self.member.uplink.broker.url, self.member.token
        env = {name: value for name, value in launch.env.items() if value not in self._node_secrets}
        env |= {"RELAY_BASE_URL": url, "RELAY_AGENT_TOKEN": token, "RELAY_AGENT_NAME": self._plan.name}
        servers = dict(launch.mcp_servers)
        if driver.takes_mcp:
            workspace = await stack.enter_async_context(Workspace(Connection(url, agent_token=token, home=self._home)))
            toolbox = messaging_tools(workspace, self._next_hop, self._mask)
            servers[toolbox.name] = await stack.enter_async_context(serve_tools(toolbox))
        briefing = prompts.briefing(self._plan, has_tools=driver.takes_mcp) if self._plan.relay_prompt else ""
        instructions = "\n\n".join(filter(None, [launch.instructions, briefing]))
        return replace(launch, env=env, mcp_servers=servers, instructions=instructions)

    @property
    def _node_secrets(self) -> tuple[str | None, ...]:
        return self.member.uplink.node.token, self.member.uplink.node.api_key

    def _mask(self, text: str) -> str:
        return self._events.scrub(self._session.redactor.answer(text) if self._session else text)

    def _next_hop(self) -> Json:
        return self._prompt.next_hop if self._prompt else {prompts.HOPS: 1}

    async def _work(self, session: Session) -> None:
        task = prompts.for_task(self._plan, self.member.spawn_id)
        if task is None or session.proven_by_start:
            self._announce()
        if task is not None:
            await self._take(session, task) if self.ready.done() else await self._prove(session, task)
        while not (self._reason or session.lost.done()):
            self._idle.set()
            frame = await self._inbox.get()
            if self._reason:
                break
            self._idle.clear()
            if (prompt := prompts.for_delivery(frame, self._plan.name)) and self._budget.allows(prompt):
                await self._take(session, prompt)
            self._answered = frame.get("seq", self._answered)
            await self.member.acknowledge(self._answered)
        if session.lost.done():
            raise session.lost.result()

    async def _prove(self, session: Session, task: Prompt) -> None:
        """A harness with a process for each turn is ready at its model's first output."""

        def on_output() -> None:
            if self.starting and not limit.expired():
                limit.reschedule(None)
                self._announce()

        seconds = session.launch.start_seconds
        try:
            async with asyncio.timeout(seconds if session.streams else None) as limit:
                await self._take(session, task, on_output)
        except TimeoutError:
            problem = f"{session.launch.harness.title} had no answer from its model after {seconds:g} s"
            raise HarnessError("start_timeout", problem) from None

    async def _take(self, session: Session, prompt: Prompt, on_output: Callable[[], None] = lambda: None) -> None:
        name, self._prompt = self._plan.name, prompt
        try:
            answer = await session.turn(prompt.text, header=prompt.header, on_output=on_output)
            on_output()
        except HarnessError as error:
            if not self.ready.done():
                raise
            problem = f"{error.code}: {self._describe(error)}"
            self._events.warn("worker.turn_failed", f'Worker "{name}" failed a turn', worker=name, error=problem)
            answer = f"I could not answer. {problem}"
        try:
            if self.ready.done():
                await self.member.answer(prompt, self._mask(answer).strip())
        except BrokerError as error:
            self._log.write(f"An answer that was not posted:\n{answer}")
            if error.status == 401:
                raise
            message = f'An answer from "{name}" was refused, and is in its log'
            self._events.warn("worker.answer_refused", message, worker=name, error=str(error))

    def _announce(self) -> None:
        plan, launch = self._plan, self._plan.launch
        about = {"harness": launch.harness.id, "model": launch.model, "permission": launch.level, **plan.about}
        self.ready.set_result({"spawned": True, "ready": True, "name": plan.name, "node": self._events.node, **about})
        self._events.info("worker.ready", f'Worker "{plan.name}" is ready', worker=plan.name, harness=launch.harness.id)
        for warning in plan.about.get("warnings", ()):
            self._events.warn("worker.warning", f'Worker "{plan.name}": {warning}', worker=plan.name)

    def _lost(self, lost: asyncio.Future[HarnessError]) -> None:
        """In a turn, the failure is first posted as its answer."""
        if self._idle.is_set():
            self._interrupt(f"{lost.result().code}: {self._describe(lost.result())}")

    async def _close(self, session: Session) -> None:
        if survivors := await session.close():
            message = f'Processes of "{self._plan.name}" could not be stopped: {survivors}'
            self._events.warn("worker.survivors", message, worker=self._plan.name)

    def _describe(self, error: Exception) -> str:
        if isinstance(error, HarnessError | FleetError):
            text = str(error)
        else:
            text = f"{type(error).__name__}: {getattr(error, 'strerror', None) or error}"
        return self._session.redactor.diagnostic(text) if self._session else text.replace(str(self._home), "<home>")
