"""What a caller may say in a spawn, and the bounds that the node puts on it."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, StringConstraints, model_validator

from relay_sdk.fleet.errors import SpawnFailed
from relay_sdk.fleet.spawning.plan import Plan
from relay_sdk.harness import LEVELS, Launch, Level
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import CHANNEL_RULE, GENERAL, is_channel_name

_NOT_A_CALLERS = ("args", "env", "harness_config", "restart_policy")
_LIKE_PERMISSION = re.compile(r"(?!permission$)(?i:permission.*|sandbox.?mode|read.?only)")
_DESCRIBING = ("organization", "project", "workstream", "role", "objective", "team")


def channel_name(given: str) -> str:
    if not is_channel_name(name := given.strip().removeprefix("#")):
        raise ValueError(f"a channel's name has {CHANNEL_RULE}")
    return name


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200, pattern=r"^\P{C}*$")]
Channel = Annotated[str, AfterValidator(channel_name)]


class Request(BaseModel):
    model_config = ConfigDict(defer_build=True)

    name: Name = Field(validation_alias=AliasChoices("name", "agent"), description="The worker's name.")
    task: str | None = Field(default=None, description="Its first message.")
    channels: list[Channel] | None = Field(default=None, max_length=100, description="The channels that it joins.")
    channel: Channel | None = None
    reply_to: Name | None = Field(default=None, description="Send the task's answer to this agent, in a DM.")
    repo: Text | None = Field(default=None, description="owner/name: work in the node's checkout of this.")
    cwd: Text | None = Field(default=None, description="A folder inside the one that the node allows.")
    worker_cwd: Text | None = None
    permission: Level | None = Field(default=None, description="No more than the node allows.")
    verify_ready: bool = True
    skip_relay_prompt: bool = False
    metadata: Json = {}

    @model_validator(mode="before")
    @classmethod
    def _as_callers_send_it(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if refused := [key for key in _NOT_A_CALLERS if given.get(key)]:
            raise ValueError(f"only the node's definition can set {refused[0]}")
        if near := [key for key in given if _LIKE_PERMISSION.fullmatch(key) and given[key]]:  # else it would be ignored
            raise ValueError(f"there is no `{near[0]}`. A worker is restricted with `permission`")
        given = {key: value for key, value in given.items() if value is not None}
        described = {
            key: text for key in _DESCRIBING if isinstance(given.get(key), str) and (text := given[key].strip())
        }
        if described and isinstance(given.get("metadata", {}), dict):
            given["metadata"] = given.get("metadata", {}) | described
        return given

    def base_folder(self, own: Path, repo_paths: Mapping[str, str]) -> Path:
        if self.repo is not None and self.repo not in repo_paths:
            raise SpawnFailed("unmapped_repo", f"This node has no checkout of {self.repo[:200]!r}")
        return own if self.repo is None else Path(repo_paths[self.repo])

    def folder(self, own: Path, repo_paths: Mapping[str, str]) -> Path:
        return inside(self.base_folder(own, repo_paths), self.worker_cwd or self.cwd)

    def level(self, ceiling: Level) -> Level:
        if LEVELS.index(self.permission or ceiling) > LEVELS.index(ceiling):
            raise SpawnFailed("not_allowed", f"This node allows at most {ceiling}, not {self.permission}")
        return self.permission or ceiling

    def plan(self, launch: Launch, channels: Sequence[str] | None, verify_ready: bool, **more: Any) -> Plan:
        """`channels` and `verify_ready` are the definition's."""
        wanted = (self.channels, [self.channel] if self.channel else None, channels, [GENERAL])
        return Plan(
            name=self.name,
            launch=launch,
            task=self.task if self.task and self.task.strip() else None,
            channels=tuple(dict.fromkeys(next(each for each in wanted if each is not None))),
            reply_to=self.reply_to and self.reply_to.removeprefix("@"),
            metadata=self.metadata,
            relay_prompt=not self.skip_relay_prompt,
            verify_ready=verify_ready and self.verify_ready,
            **more,
        )


class AgentRequest(Request):
    model: Text | None = None
    session_ref: Text | None = Field(default=None, description="The conversation to resume, if the node allows that.")

    @model_validator(mode="before")
    @classmethod
    def _has_no_persona(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("persona"):
            raise ValueError("a persona is spawned through spawn:persona")
        return given


class PersonaRequest(Request):
    persona: Text = Field(description="An id, or the path of a JSON file in the node's project.")
    inputs: dict[str, str] = Field(default={}, description="Values for the persona's inputs. They cross the broker.")

    @model_validator(mode="before")
    @classmethod
    def _has_no_model(cls, given: Any) -> Any:
        if isinstance(given, dict) and (given.get("model") or given.get("session_ref")):
            raise ValueError("a persona has its own model and starts a new conversation")
        return given


def inside(base: Path, wanted: str | None) -> Path:
    """Links are followed, so none leads out."""
    root = Path(os.path.realpath(base))
    folder = Path(os.path.realpath(root / (wanted or ".")))
    if not folder.is_relative_to(root):
        raise SpawnFailed("not_allowed", "cwd must be inside the folder, or the checkout, that this node spawns in")
    if ".git" in (part.lower() for part in folder.relative_to(root).parts):  # which no level below full access writes
        raise SpawnFailed("not_allowed", "cwd cannot be inside .git")
    return folder
