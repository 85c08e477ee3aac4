"""Turns a resolved persona into a launch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from relay_sdk.harness import Launch, Level, McpCommand, McpServer, McpUrl, Settings, find_harness
from relay_sdk.personas import restrictions, skills
from relay_sdk.personas.errors import PersonaError
from relay_sdk.personas.model import HarnessSettings, Persona, StdioServer
from relay_sdk.personas.registry import Resolved
from relay_sdk.personas.variables import Unset, Variables


@dataclass(frozen=True)
class Prepared:
    launch: Launch
    sources: list[skills.Source]
    warnings: list[str]

    async def with_skills(self, launch: Launch, scratch: Path) -> Launch:
        """Install the skills in `scratch`, which the caller removes."""
        if not self.sources:
            return launch
        listing = await skills.install(self.sources, scratch / "skills", launch)
        return replace(launch, instructions=f"{launch.instructions}\n\n{listing}", reading_folder=scratch / "skills")


def prepare(
    resolved: Resolved,
    folder: Path,
    *,
    inputs: Mapping[str, str] | None = None,
    permission: Level | None = None,
    max_permission: Level = "standard",
    allow_remote_skills: bool = False,
) -> Prepared:
    """Decides everything, and writes nothing."""
    persona, warnings = resolved.persona, list(resolved.warnings)
    if persona.missing:
        problem = f"{persona.id} cannot be spawned: it has no {' or '.join(persona.missing)}"
        raise PersonaError("not_interactive", problem, resolved.path)
    assert persona.harness and persona.model  # noqa: PT018
    harness, variables = find_harness(persona.harness), Variables(persona, inputs or {})
    native = harness.id if harness.driver == "native" else None
    level = restrictions.level_of(persona, max_permission, permission)
    own = persona.harness_settings or HarnessSettings()
    sidecar, mode = _sidecar(persona, harness.id)
    prompt = variables.in_prompt(persona.prompt.replace("<harness>", harness.id))
    settings = Settings(
        reasoning=own.reasoning,
        project_instructions=not sidecar or mode == "extend",
        network=bool(own.workspace_write_network_access),
        web_search=own.web_search,
        allow=restrictions.allow_rules(persona, level, max_permission, warnings) if native == "claude" else (),
        deny=restrictions.deny_rules(persona, level),
    )
    warnings += _ignored(persona, own, native)
    launch = Launch(
        harness=harness,
        folder=folder,
        level=level,
        model=persona.model.split("/", 1)[-1] if native in ("claude", "codex") else persona.model,
        instructions=prompt if sidecar in ("", persona.prompt) else f"{prompt}\n\n---\n\n{sidecar}",
        env=variables.exported | _filled(persona.env, variables, "env", warnings),
        mcp_servers=_servers(persona, variables, warnings),
        secrets=tuple(variables.secrets),
        settings=settings,
        turn_seconds=own.timeout_seconds or Launch.turn_seconds,
    )
    sources = skills.locate(resolved, harness.id, allow_remote=allow_remote_skills, warnings=warnings)
    return Prepared(launch, sources, warnings)


def _sidecar(persona: Persona, harness: str) -> tuple[str, str]:
    """The harness's own kind of standing file, or else the other, and how it meets the folder's."""
    both = [(persona.agents_md_content, persona.agents_md_mode), (persona.claude_md_content, persona.claude_md_mode)]
    return next(((text, mode) for text, mode in both[:: -1 if harness == "claude" else 1] if text), ("", "extend"))


def _ignored(persona: Persona, own: HarnessSettings, native: str | None) -> list[str]:
    unused = {
        "approvalPolicy, since nobody can be asked": own.approval_policy not in (None, "never"),
        "webSearch, which only codex takes": own.web_search is not None and native != "codex",
        "workspaceWriteNetworkAccess, which only codex takes": own.workspace_write_network_access and native != "codex",
        "permissions.allow, which only claude takes": persona.permissions
        and persona.permissions.allow
        and native != "claude",
    }
    return [f"Ignored: {what}" for what, given in unused.items() if given]


def _filled(values: Mapping[str, str], variables: Variables, where: str, warnings: list[str]) -> dict[str, str]:
    filled = {}
    for key, value in values.items():
        try:
            filled[key] = variables.in_value(value)
        except Unset as name:
            warnings.append(f"{where}.{key} was left out: {name} is not set on the node")
    return filled


def _servers(persona: Persona, variables: Variables, warnings: list[str]) -> dict[str, McpServer]:
    servers: dict[str, McpServer] = {}
    for name, server in persona.mcp_servers.items():
        where = f"mcpServers.{name}"
        try:
            if isinstance(server, StdioServer):
                command, *args = (
                    variables.in_value(word, picks_program=True) for word in (server.command, *server.args)
                )
                servers[name] = McpCommand(command, (*args,), _filled(server.env, variables, f"{where}.env", warnings))
            else:
                url = variables.in_value(server.url, picks_program=True)
                servers[name] = McpUrl(
                    server.type, url, _filled(server.headers, variables, f"{where}.headers", warnings)
                )
        except Unset as variable:
            warnings.append(f"{where} was left out: {variable} is not set on the node")
    return servers
