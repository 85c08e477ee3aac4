"""A runner, from its brief until its harness has gone."""

import asyncio
import signal
import traceback
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path

from bridge.client import Client
from bridge.errors import RECOVERY, BridgeError, Refused, first_cause
from bridge.protocol import Diagnostic, Message
from bridge.runner import proxy
from bridge.runner.mail import Mail, RunInactive
from bridge.state import folders
from bridge.state.home import Busy, Home, locked, save
from bridge.state.outbox import Outbox
from bridge.state.runs import Brief, Progress, launch_of, progress_file
from relay_sdk.harness import HarnessError, Launch, Redactor, RunLog, Session, load_driver
from relay_sdk.harness.tools.loopback import serve_tools

_HEADER = "[A message from your CrewX workspace. Your final answer is posted as the reply.]"
_PREDECESSOR_SECONDS = 20
_LAST_WORDS_SECONDS = 2


def run(brief: bytes, nonce: str) -> int:
    return asyncio.run(Runner(Brief.model_validate_json(brief), nonce).live())


class Runner:
    _session: Session | None = None
    _mail: Mail | None = None

    def __init__(self, brief: Brief, nonce: str) -> None:
        self._brief = brief
        self._nonce = nonce
        self._home = Home(brief.home)
        self._log = RunLog(self._home.log_of(nonce))
        self._progress = Progress()
        self._answering = asyncio.Lock()
        paths = {"~": Path.home(), "<state>": brief.home, "<folder>": Path(brief.folder.path)}
        self._own_redactor = Redactor([brief.run_token], paths)

    async def live(self) -> int:
        """Gives the exit status."""
        async with AsyncExitStack() as stack:
            work = asyncio.create_task(self._work(stack))
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, lambda: work.cancelling() or work.cancel())
            await asyncio.wait([work])
            ended, diagnostic = ("signal", None) if work.cancelled() else self._explain(first_cause(work.exception()))
            self._log.write(f"The run ended: {diagnostic.message if diagnostic else ended}")
            with suppress(BridgeError):
                self._publish(ended=ended, diagnostic=diagnostic)
            if self._session is not None:
                await self._session.close()
            if self._mail is not None and ended != "run_inactive":
                with suppress(TimeoutError, RunInactive, BridgeError):
                    await asyncio.wait_for(self._mail.flush(), _LAST_WORDS_SECONDS)
        return 1 if diagnostic else 0

    async def _work(self, stack: AsyncExitStack) -> None:
        brief = self._brief
        self._log.write(self._own_redactor.noise(f"Starting {brief.agent.name} with {brief.agent.adapter}"))
        scope = self._home.folder("scopes", brief.scope)
        await self._take_over(scope, stack)
        client = await stack.enter_async_context(Client(brief.url, brief.run_token))
        mail = self._mail = Mail(client, stack.enter_context(Outbox(scope)), self._log)
        # What an earlier runner left goes first, or its messages would look unanswered.
        await mail.flush()
        await mail.fetch()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(mail.keep_sending())
            tasks.create_task(mail.keep_fetching())
            launch = replace(launch_of(brief), secrets=(brief.run_token,), mark=self._nonce)
            if load_driver(launch.harness).takes_mcp:
                toolbox = proxy.toolbox(mail, self._redact)
                launch = replace(
                    launch, mcp_servers={toolbox.name: await stack.enter_async_context(serve_tools(toolbox))}
                )
            session = await self._open(launch, mail)
            self._publish(ready=True)
            tasks.create_task(self._watch(session))
            async for message in mail.messages():
                async with self._answering:
                    await self._answer(session, mail, message)
                if session.lost.done():
                    raise session.lost.result()

    async def _take_over(self, scope: Path, stack: AsyncExitStack) -> None:
        """The agent's last runner may still be stopping."""
        for _ in range(_PREDECESSOR_SECONDS * 10):
            with suppress(Busy):
                return stack.enter_context(locked(scope / "owner.lock", 0))
            await asyncio.sleep(0.1)
        raise Refused("runner_exited", "Another runner of this agent is still alive")

    async def _open(self, launch: Launch, mail: Mail) -> Session:
        """With the agent's earlier conversation, if its harness can go on with that."""
        folders.verify(self._brief.folder)
        earlier, scratch = mail.outbox.conversation_id, self._home.folder("scopes", self._brief.scope, "harness")
        try:
            driver = load_driver(launch.harness)
            self._session = driver(replace(launch, conversation_id=earlier), scratch, self._log)
            await self._session.start()
        except HarnessError as error:
            if earlier is None or error.code not in ("conversation_lost", "start_failed", "invalid_setting"):
                raise
            if self._session is not None:
                await self._session.close()
            self._session = driver(launch, scratch, self._log)
            await self._session.start()
            mail.outbox.remember_conversation(None)
            mail.post("lifecycle", "The agent's earlier conversation could not be resumed, so it has begun a new one.")
        return self._session

    async def _answer(self, session: Session, mail: Mail, message: Message) -> None:
        try:
            folders.verify(self._brief.folder)  # a native harness enters it again for each turn
            answer = await session.turn(message.text, header=_HEADER)
        except HarnessError as error:
            mail.post("error", f"{error.code}: {self._diagnose(str(error))}", message.id)
            if error.code == "conversation_lost":
                mail.outbox.remember_conversation(session.conversation_id)
        except BaseException:
            mail.give_up_on(message.id, "The turn for this message was interrupted.")
            raise
        else:
            if answer.strip():
                mail.post("message", self._redact(answer), message.id)
            else:
                mail.post("error", "The agent finished its turn with no answer.", message.id)
            mail.outbox.remember_conversation(session.conversation_id)

    async def _watch(self, session: Session) -> None:
        error = await asyncio.shield(session.lost)
        async with self._answering:  # a turn that it has cut short reports that first
            raise error

    def _explain(self, error: BaseException | None) -> tuple[str, Diagnostic | None]:
        if isinstance(error, RunInactive):
            return "run_inactive", None
        if isinstance(error, Refused):
            return "failed", error.diagnostic
        if isinstance(error, HarnessError):
            code = error.code if error.code in RECOVERY else "runner_exited"
            return "failed", Diagnostic(code=code, message=self._diagnose(str(error)))
        self._log.write(self._own_redactor.noise("".join(traceback.format_exception(error))))
        return "failed", Diagnostic(code="runner_exited", message=self._diagnose(f"{type(error).__name__}: {error}"))

    def _redactor(self) -> Redactor:
        return self._session.redactor if self._session else self._own_redactor

    def _redact(self, text: str) -> str:
        return self._own_redactor.without_paths(self._redactor().without_paths(self._redactor().answer(text)))

    def _diagnose(self, text: str) -> str:
        return self._redactor().diagnostic(self._redact(text))

    def _publish(self, **changes: object) -> None:
        self._progress = self._progress.model_copy(update=changes)
        self._home.folder("runs")
        save(progress_file(self._home, self._nonce), self._progress)
