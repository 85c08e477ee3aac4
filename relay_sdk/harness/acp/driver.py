"""Drives an ACP agent. The process is ours rather than the library's, which neither bounds nor supervises it."""

import asyncio
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import acp
from acp import schema
from pydantic import ValidationError

from relay_sdk.harness.acp.client import Client
from relay_sdk.harness.child import Child
from relay_sdk.harness.errors import Code, HarnessError, signed_out
from relay_sdk.harness.family import GRACE_SECONDS
from relay_sdk.harness.launch import McpCommand, McpServer
from relay_sdk.harness.session import Session
from relay_sdk.wire.codec import Json, dumps, explain
from relay_sdk.wire.version import VERSION

T = TypeVar("T")

_SIGNED_OUT = (-32000, 401, -31002)
"""The protocol's code, then gemini's and vibe's for a key that the model refused."""
_MODES_THAT_DO_NOT_ASK = (
    "accept-edits",
    "acceptEdits",
    "autoEdit",
    "auto",
    "auto-approve",
    "yolo",
    "bypassPermissions",
)
_MODES_THAT_ASK = ("default", "ask", "read-only")


class _Transport:
    child: Child

    def __init__(self) -> None:
        self.incoming: asyncio.Queue[Json | None] = asyncio.Queue()

    async def send(self, message: Json) -> None:
        self.child.write(dumps(message) + b"\n")

    async def receive(self) -> Json | None:
        return await self.incoming.get()

    async def close(self) -> None:
        self.child.write(b"", last=True)


class Driver(Session):
    proven_by_start = True
    _agent: Any = None
    _prompt: asyncio.Task[Any] | None = None

    async def _start(self) -> None:
        launch, harness = self.launch, self.launch.harness
        self._client = Client(launch, lambda text: self._log.write(self.redactor.noise(text)))
        self._doing = "before it was ready"
        transport = _Transport()

        def on_line(line: bytes) -> None:
            if message := self._parse(line):
                transport.incoming.put_nowait(message)

        def on_end(ended: asyncio.Future[int | None]) -> None:
            self._lose(self._ended_early(ended.result(), self._doing))
            transport.incoming.put_nowait(None)  # which fails the calls that wait

        model = [harness.model_flag, launch.model] if harness.model_flag and launch.model else []
        transport.child = self._family.start([*self._command, *model], on_line, self._noise)
        transport.child.ended.add_done_callback(on_end)
        self._agent = acp.connect_to_agent(self._client, transport)  # type: ignore[arg-type]
        await self._guarded(self._open_session(), "start_failed")
        self._doing = "between turns"

    async def _open_session(self) -> None:
        launch, files = self.launch, self.launch.harness.client_files
        hello = await self._agent.initialize(
            protocol_version=acp.PROTOCOL_VERSION,
            client_capabilities=schema.ClientCapabilities(
                fs=schema.FileSystemCapabilities(read_text_file=files, write_text_file=files), terminal=False
            ),
            client_info=schema.Implementation(name="relaylab", version=VERSION),
        )
        able = hello.agent_capabilities or schema.AgentCapabilities()
        servers = [self._server(name, server, able) for name, server in launch.mcp_servers.items()]
        if self.conversation_id is None:
            session = await self._agent.new_session(cwd=str(launch.folder), mcp_servers=servers)
            self.conversation_id = session.session_id
        elif able.load_session:
            where = {"cwd": str(launch.folder), "session_id": self.conversation_id}
            session = await self._agent.load_session(**where, mcp_servers=servers)
        else:
            raise HarnessError("conversation_lost", f"{self._title} cannot resume a conversation")
        if session.modes and launch.level != "full_access" and session.modes.current_mode_id in _MODES_THAT_DO_NOT_ASK:
            await self._make_it_ask([mode.id for mode in session.modes.available_modes])
        if launch.model and not launch.harness.model_flag:
            await self._choose_model(launch.model, session.config_options or [])

    def _server(self, name: str, server: McpServer, able: schema.AgentCapabilities) -> object:
        if isinstance(server, McpCommand):
            env = [schema.EnvVariable(name=key, value=value) for key, value in server.env.items()]
            command = shutil.which(server.command) or server.command  # the protocol asks for an absolute path
            return schema.McpServerStdio(name=name, command=command, args=list(server.args), env=env)
        if not getattr(able.mcp_capabilities, server.type, False):
            raise HarnessError("invalid_setting", f"{self._title} cannot use the {server.type} MCP server {name!r}")
        headers = [schema.HttpHeader(name=key, value=value) for key, value in server.headers.items()]
        kind: Any = schema.HttpMcpServer if server.type == "http" else schema.SseMcpServer
        return kind(type=server.type, name=name, url=server.url, headers=headers)

    async def _make_it_ask(self, modes: list[str]) -> None:
        mode = next((mode for mode in _MODES_THAT_ASK if mode in modes), None)
        if mode is None:
            problem = f"{self._title} has no mode in which it asks first, so it can run only at full_access"
            raise HarnessError("permission_unenforceable", problem)
        await self._agent.set_session_mode(session_id=self.conversation_id, mode_id=mode)

    async def _choose_model(self, model: str, options: list[Any]) -> None:
        option = next((option for option in options if "model" in (option.category, option.id)), None)
        if option is None:
            raise HarnessError("invalid_setting", f"{self._title} offers no choice of model. Set it in its own config.")
        await self._agent.set_config_option(config_id=option.id, session_id=self.conversation_id, value=model)

    async def _turn(self, header: str, text: str, on_output: Callable[[], object]) -> str:
        texts = [header, text] if self._instructed else [self.launch.instructions, header, text]
        blocks = [schema.TextContentBlock(type="text", text=each) for each in texts if each]
        self._client.begin_turn(on_output)
        self._doing = "before it had finished its turn"
        prompt = self._agent.prompt(session_id=self.conversation_id, prompt=blocks)
        # A task, since after a cancellation its end is what shows that the agent can take another turn.
        self._prompt = asyncio.create_task(self._guarded(prompt, "turn_failed"))
        try:
            outcome = await asyncio.shield(self._prompt)
        finally:
            self._doing = "between turns"
        if self._client.too_long:
            raise self._ended_early(None, "")
        if outcome.stop_reason != "end_turn":
            said = f" It had said: {self._client.answer}" if self._client.answer else ""
            raise HarnessError("turn_failed", f"{self._title} stopped its turn early: {outcome.stop_reason}.{said}")
        return self._client.answer

    async def _guarded(self, call: Awaitable[T], code: Code) -> T:
        try:
            return await call
        except acp.RequestError as error:
            said = f"{error} {error.data or ''}".strip()
            if error.code in _SIGNED_OUT:
                raise signed_out(self._title, said) from None
            raise HarnessError(code, f"{self._title} failed: {said}") from None
        except ValidationError as error:
            raise HarnessError(code, f"{self._title} gave an answer that is not ACP: {explain(error)}") from None
        except ConnectionError:
            self._lose(HarnessError("harness_exited", f"The connection to {self._title} was closed"))
            raise self.lost.result() from None

    async def _interrupt(self) -> None:
        assert self._prompt is not None
        with suppress(ConnectionError):
            await self._agent.cancel(session_id=self.conversation_id)
        if not (await asyncio.wait([self._prompt], timeout=GRACE_SECONDS))[0]:
            self._lose(HarnessError("turn_timeout", f"{self._title} ignored the cancellation of its turn"))

    def _lose(self, error: HarnessError) -> None:
        if not self.lost.done():
            self.lost.set_result(error)

    async def close(self) -> list[int]:
        # The processes go first: once a parent has exited, its children are harder to find.
        survivors = await super().close()
        if self._agent is not None:
            await self._agent.close()
        if self._prompt is not None:
            await asyncio.gather(self._prompt, return_exceptions=True)
        return survivors
