"""A persona file's fields, and how an overlay combines with what it extends."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator, model_validator
from pydantic.alias_generators import to_camel

from relay_sdk.wire.codec import Json

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
SidecarMode = Literal["overwrite", "extend"]

_BY_KEY = ("harnessSettings", "inputs", "env", "mcpServers", "permissions", "mount")
_LISTS = {"permissions": ("allow", "deny"), "mount": ("ignoredPatterns", "readonlyPatterns")}
_SIDECARS = ({"claudeMd", "claudeMdContent"}, {"agentsMd", "agentsMdContent"})


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, strict=True, frozen=True, extra="allow", defer_build=True)

    def as_written(self) -> Json:
        return self.model_dump(by_alias=True, exclude_unset=True, exclude_none=True)


class _Limits(_Part):
    """A misspelt key here would quietly lift a restriction, so it is refused."""

    model_config = ConfigDict(extra="forbid")


class HarnessSettings(_Limits):
    reasoning: Literal["low", "medium", "high"] | None = None
    timeout_seconds: Annotated[int | float, Field(gt=0, lt=1e9)] | None = None
    sandbox_mode: Literal["read-only", "workspace-write", "danger-full-access"] | None = None
    approval_policy: Literal["untrusted", "on-failure", "on-request", "never"] | None = None
    workspace_write_network_access: bool | None = None
    web_search: bool | None = None
    dangerously_bypass_approvals_and_sandbox: bool | None = None

    @model_validator(mode="after")
    def _bypass_stands_alone(self) -> Self:
        others = (self.sandbox_mode, self.approval_policy, self.workspace_write_network_access)
        if self.dangerously_bypass_approvals_and_sandbox is not None and others != (None, None, None):
            raise ValueError(
                "dangerouslyBypassApprovalsAndSandbox cannot go with sandboxMode, approvalPolicy or "
                "workspaceWriteNetworkAccess"
            )
        return self


class Permissions(_Limits):
    allow: list[Text] = []
    deny: list[Text] = []
    mode: Literal["default", "acceptEdits", "bypassPermissions", "plan"] | None = None


class Mount(_Limits):
    ignored_patterns: list[Text] = []
    readonly_patterns: list[Text] = []
    enabled: bool = True


class Skill(_Part):
    id: Text
    source: Text
    description: str = ""


class Input(_Part):
    description: str | None = None
    env: Text | None = None
    default: Annotated[str, Field(min_length=1)] | None = None
    optional: bool = False

    @model_validator(mode="after")
    def _optional_has_no_default(self) -> Self:
        if self.optional and self.default is not None:
            raise ValueError("an optional input has no default")
        return self


class StdioServer(_Part):
    type: Literal["stdio"]
    command: Text
    args: list[str] = []
    env: dict[str, str] = {}


class UrlServer(_Part):
    type: Literal["http", "sse"]
    url: Text
    headers: dict[str, str] = {}


class Persona(_Part):
    """One file, or the result of applying overlays. Keys that do not bear on spawning are kept and ignored."""

    id: Text
    intent: Text | None = None
    extends: Text | None = None
    description: str | None = None
    tags: list[Annotated[Text, Field(max_length=64)]] = []
    harness: Text | None = None
    model: Text | None = None
    system_prompt: str | None = None
    harness_settings: HarnessSettings | None = None
    skills: list[Skill] = []
    inputs: dict[Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")], Input] = {}
    env: dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], str] = {}
    mcp_servers: dict[Text, Annotated[StdioServer | UrlServer, Field(discriminator="type")]] = {}
    permissions: Permissions | None = None
    mount: Mount | None = None
    claude_md: Text | None = None
    agents_md: Text | None = None
    claude_md_content: str | None = None
    agents_md_content: str | None = None
    claude_md_mode: SidecarMode = "overwrite"
    agents_md_mode: SidecarMode = "overwrite"
    on_event: Any = None

    @field_validator("tags")
    @classmethod
    def _sorted_once(cls, tags: list[str]) -> list[str]:
        return sorted(set(tags))

    @field_validator("inputs", mode="before")
    @classmethod
    def _a_string_is_a_default(cls, inputs: Any) -> Any:
        if not isinstance(inputs, dict):
            return inputs
        return {name: {"default": value} if isinstance(value, str) else value for name, value in inputs.items()}

    @field_validator("claude_md", "agents_md")
    @classmethod
    def _beside_the_file(cls, path: str | None) -> str | None:
        path = path and path.replace("\\", "/")
        if path and (path.startswith("/") or ".." in path.split("/") or not path.endswith(".md")):
            raise ValueError("must be a .md file, relative to the persona's own and with no ..")
        return path

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.intent and self.extends:
            raise ValueError("a persona has `intent` or, as an overlay, `extends`, but not both")
        if removed := {"tiers", "defaultTier"} & set(self.model_extra or ()):
            raise ValueError(f"`{max(removed)}` is no longer read. Put harness, model and systemPrompt at the top")
        known = {name.replace("_", ""): field.alias for name, field in type(self).model_fields.items()}
        for key in self.model_extra or ():  # ignoring it could lift a restriction
            if meant := known.get(re.sub(r"[\W_]", "", key.lower())):
                raise ValueError(f"`{key}` must be spelt `{meant}`")
        return self

    @property
    def prompt(self) -> str:
        texts = (self.system_prompt, self.claude_md_content, self.agents_md_content)
        return next((text for text in texts if text and text.strip()), "")

    @property
    def missing(self) -> list[str]:
        """What it lacks to be spawned."""
        needed = {"harness": self.harness, "model": self.model, "systemPrompt": self.prompt}
        return [name for name, value in needed.items() if not value]

    def over(self, base: "Persona") -> "Persona":
        below, above = base.as_written(), self.as_written()
        replaced = {key for sidecar in _SIDECARS if sidecar & above.keys() for key in sidecar}
        merged = {key: value for key, value in below.items() if key not in replaced} | above
        for key in _BY_KEY:
            if key in below and key in above:
                merged[key] = below[key] | above[key]
                for name in _LISTS.get(key, ()):
                    if both := below[key].get(name, []) + above[key].get(name, []):
                        merged[key][name] = list(dict.fromkeys(both))
        return Persona.model_validate(merged | {"extends": None})
