"""`spawn` and `persona_spawn`: the actions with which a node offers workers."""

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

from relay_sdk.fleet.actions import Action
from relay_sdk.fleet.context import Context
from relay_sdk.fleet.definition import NodeDefinition, define_node
from relay_sdk.fleet.errors import DefinitionError, SpawnFailed, require_positive
from relay_sdk.fleet.spawning.plan import Plan
from relay_sdk.fleet.spawning.recipe import Recipe, SpawnOptions, checked_channels, own_folder
from relay_sdk.fleet.spawning.request import AgentRequest, PersonaRequest, inside
from relay_sdk.harness import LEVELS, Harness, HarnessError, Launch, Level
from relay_sdk.harness.environment import inherited
from relay_sdk.wire.names import PERSONA_SPAWN
from relay_sdk.wire.objects import UnverifiedSpawn, Worker


def spawn(harness: str | Harness, **options: Unpack[SpawnOptions]) -> Action[..., Any]:
    """An action that starts a worker on this node, and finishes when the worker is ready. Name it `spawn:<harness>`."""
    recipe = Recipe(harness, options)

    async def start(input: AgentRequest, ctx: Context) -> Worker | UnverifiedSpawn:
        return await ctx.spawn_planned(recipe.plan(input, ctx.repo_paths))

    action = Action(start, description=f"Spawn a worker: {recipe.launch.harness.title}.")
    action.harnesses = (recipe.launch.harness,)
    return action


class PersonaOptions(TypedDict, total=False):
    cwd: str | os.PathLike[str] | None
    """The project: where personas are looked for first, and where workers run when no `repo` is named."""
    persona_dirs: Sequence[str | os.PathLike[str]]
    """In place of the user's own folders of personas."""
    max_permission: Level
    """`standard` by default. A persona that asks to bypass its sandbox needs `full_access`."""
    allow_remote_skills: bool
    """Let a persona's skills be downloaded with npx."""
    channels: Sequence[str]
    inherit_env: Sequence[str]
    start_timeout: float


def persona_spawn(**options: Unpack[PersonaOptions]) -> Action[..., Any]:
    """An action that starts a worker from a persona. Name it `spawn:persona`."""
    from relay_sdk.personas import PersonaError, Registry, prepare

    if unknown := options.keys() - PersonaOptions.__optional_keys__:
        known = ", ".join(PersonaOptions.__annotations__)
        raise DefinitionError(f"A persona spawn has no option {min(unknown)!r}. It has {known}.")
    if (ceiling := options.get("max_permission", "standard")) not in LEVELS:
        raise DefinitionError(f"max_permission is one of {', '.join(LEVELS)}, not {ceiling!r}")
    for name in ("persona_dirs", "inherit_env"):
        if not isinstance(options.get(name, ()), list | tuple):
            raise DefinitionError(f"{name} is a list")
    require_positive("start_timeout", options.get("start_timeout"), (int, float))
    project, channels = own_folder(options.get("cwd")), checked_channels(options.get("channels"))
    folders = [own_folder(each) for each in options["persona_dirs"]] if "persona_dirs" in options else None

    def plan(request: PersonaRequest, repo_paths: Mapping[str, str]) -> Plan:
        base = request.base_folder(project, repo_paths)
        request.level(ceiling)
        if not os.path.isdir(inside(base, request.cwd)):  # noqa: PTH112 (Path's can raise, with the path)
            raise SpawnFailed("start_failed", "The agent's folder does not exist")
        try:
            registry = Registry([inside(base, request.cwd), base, project], folders)
            resolved = registry.resolve(request.persona, confined=True)
            prepared = prepare(
                resolved,
                request.folder(project, repo_paths),
                inputs=request.inputs,
                permission=request.permission,
                max_permission=ceiling,
                allow_remote_skills=options.get("allow_remote_skills", False),
            )
        except (PersonaError, HarnessError) as error:
            raise SpawnFailed(error.code, str(error)) from None
        except OSError as error:  # its own text has a path
            raise SpawnFailed("start_failed", f"A folder cannot be read: {error.strerror}") from None
        if prepared.launch.settings.deny and prepared.launch.folder != inside(base, None):
            problem = f"The deny rules of {resolved.persona.id} are for the top of the project, so it takes no cwd"
            raise SpawnFailed("not_allowed", problem)

        async def complete(launch: Launch, scratch: Path) -> Launch:
            try:
                return await prepared.with_skills(launch, scratch)
            except PersonaError as error:
                raise SpawnFailed(error.code, str(error)) from None

        launch = replace(
            prepared.launch,
            env={**inherited(options.get("inherit_env", ())), **prepared.launch.env},
            start_seconds=options.get("start_timeout") or Launch.start_seconds,
        )
        about = {"persona": resolved.persona.id, "source": resolved.source, "warnings": prepared.warnings}
        return request.plan(launch, channels, True, about=about, complete=complete)

    async def start(input: PersonaRequest, ctx: Context) -> Worker | UnverifiedSpawn:
        return await ctx.spawn_planned(await asyncio.to_thread(plan, input, ctx.repo_paths))

    action = Action(start, description="Spawn a worker from a persona.")
    action.harnesses = ()
    return action


def define_persona_spawn_node(
    *,
    node_name: str,
    max_agents: int | None = None,
    repo_paths: Mapping[str, str | os.PathLike[str]] | None = None,
    tags: Iterable[str] = (),
    version: str | None = None,
    **options: Unpack[PersonaOptions],
) -> NodeDefinition:
    """A node whose one capability is `spawn:persona`."""
    about: Any = {"max_agents": max_agents, "repo_paths": repo_paths, "tags": tags, "version": version}
    return define_node(name=node_name, capabilities={PERSONA_SPAWN: persona_spawn(**options)}, **about)
