"""What a node's owner decides about the workers of one harness."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypedDict

from relay_sdk.fleet.errors import DefinitionError, SpawnFailed, require_positive
from relay_sdk.fleet.spawning.plan import Plan
from relay_sdk.fleet.spawning.request import AgentRequest, channel_name
from relay_sdk.harness import Harness, HarnessError, Launch, Level, McpServer, check_launch, find_harness
from relay_sdk.harness.environment import inherited


class SpawnOptions(TypedDict, total=False):
    verify_ready: bool
    """True by default. Without it the result is an UnverifiedSpawn."""
    model: str | None
    """A caller may choose another."""
    permission: Level
    """`standard` by default. A caller may ask for less."""
    cwd: str | os.PathLike[str]
    """Where workers run when no `repo` is named. By default, the node's working folder."""
    channels: Sequence[str]
    """What workers join when the caller names no channel. By default, #general."""
    instructions: str
    env: Mapping[str, str]
    inherit_env: Sequence[str]
    """More of the node's variables to pass on. A `*` matches anything."""
    mcp_servers: Mapping[str, McpServer]
    allow_resume: bool
    """Let callers resume, by `session_ref`, any conversation that the harness has kept on this machine."""
    start_timeout: float
    turn_timeout: float


_KEPT_BY_THE_OFFICIAL_BROKER = {"verify_ready", "model", "channels", "permission"}


def checked_channels(channels: Sequence[str] | None) -> list[str] | None:
    try:
        return None if channels is None else [channel_name(each) for each in _strings("channels", channels)]
    except ValueError as error:
        raise DefinitionError(f"channels: {error}") from None


def own_folder(cwd: str | os.PathLike[str] | None) -> Path:
    return Path(cwd or ".").expanduser().absolute()


def _strings(name: str, given: Sequence[str]) -> Sequence[str]:
    if not isinstance(given, list | tuple) or not all(isinstance(each, str) for each in given):
        raise DefinitionError(f"{name} is a list of strings")
    return given


class Recipe:
    def __init__(self, harness: str | Harness, options: SpawnOptions) -> None:
        """Raises DefinitionError."""
        if unknown := options.keys() - SpawnOptions.__optional_keys__:
            known = ", ".join(SpawnOptions.__annotations__)
            raise DefinitionError(f"A spawn has no option {min(unknown)!r}. It has {known}.")
        if not isinstance(harness, str | Harness):
            raise DefinitionError("A harness is a name, such as 'claude', or acp_command([...])")
        for name in ("start_timeout", "turn_timeout"):
            require_positive(name, options.get(name), (int, float))
        env, servers = dict(options.get("env", {})), dict(options.get("mcp_servers", {}))
        if not all(isinstance(each, str) for pair in env.items() for each in pair):
            raise DefinitionError("env maps names to strings")
        if not all(isinstance(server, McpServer) for server in servers.values()):
            raise DefinitionError("mcp_servers maps names to McpCommand(...) or McpUrl(...)")
        self._options = options
        self._channels = checked_channels(options.get("channels"))
        self._inherited = _strings("inherit_env", options.get("inherit_env", ()))
        try:
            self.launch = Launch(
                harness=harness if isinstance(harness, Harness) else find_harness(harness),
                folder=own_folder(options.get("cwd")),
                level=options.get("permission", "standard"),
                model=options.get("model"),
                instructions=options.get("instructions", ""),
                env=env,
                mcp_servers=servers,
                start_seconds=options.get("start_timeout") or Launch.start_seconds,
                turn_seconds=options.get("turn_timeout") or Launch.turn_seconds,
            )
            check_launch(self.launch)
        except HarnessError as error:
            raise DefinitionError(str(error)) from None
        self._by_plain_name = isinstance(harness, str) and harness == self.launch.harness.id

    def plan(self, request: AgentRequest, repo_paths: Mapping[str, str]) -> Plan:
        """Raises SpawnFailed."""
        options, own = self._options, self.launch
        if request.session_ref and not options.get("allow_resume"):
            raise SpawnFailed("not_allowed", "This node resumes no conversation. Its owner can set allow_resume=True.")
        if request.session_ref and (own.harness.driver, own.harness.id) in (("native", "pi"), ("native", "openclaw")):
            raise SpawnFailed("invalid_setting", f"A conversation with {own.harness.title} ends with its worker")
        launch = replace(
            own,
            folder=request.folder(own.folder, repo_paths),
            level=request.level(own.level),
            model=request.model or own.model,
            env={**inherited(self._inherited), **own.env},
            conversation_id=request.session_ref,
        )
        confined = launch.level != "full_access" and (request.permission or "permission" in options)
        particular = (
            request.repo or request.cwd or request.worker_cwd or request.reply_to or len(request.channels or ()) > 1
        )
        delegable = self._by_plain_name and options.keys() <= _KEPT_BY_THE_OFFICIAL_BROKER
        return request.plan(
            launch,
            self._channels,
            options.get("verify_ready", True),
            delegable=delegable and not (confined or particular),
        )
