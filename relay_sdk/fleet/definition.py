"""`define_node`: a node's capabilities, triggers and repositories, checked before anything connects."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from relay_sdk.fleet.actions import Action
from relay_sdk.fleet.errors import DefinitionError, require_positive
from relay_sdk.fleet.triggers import INPUT_REMEDY, DeclaredTrigger, MessageTrigger, declare
from relay_sdk.wire.names import REPO_TAG, is_repo_key


@dataclass(frozen=True)
class NodeDefinition:
    name: str
    capabilities: Mapping[str, Action[..., Any]]
    triggers: tuple[DeclaredTrigger, ...]
    tags: tuple[str, ...]
    version: str | None
    max_agents: int | None
    max_concurrency: int
    repo_paths: Mapping[str, str] = field(repr=False)

    @property
    def repo_keys(self) -> list[str]:
        return sorted(self.repo_paths)

    @property
    def warnings(self) -> list[str]:
        """What is allowed, but will fail when it is used."""
        found = []
        for trigger in self.triggers:
            if trigger.looks_like_a_pattern:
                remedy = "If it is meant as a pattern, give match=re.compile(...)."
                found.append(
                    f"The trigger for {trigger.action!r} looks for {trigger.literal!r} as plain text. {remedy}"
                )
            elif not callable(trigger.input):
                supplied = {*trigger.groups, *(trigger.input or ())}
                if missing := [
                    name for name in self.capabilities[trigger.action].required_fields if name not in supplied
                ]:
                    fields = ", ".join(map(repr, missing))
                    found.append(f"The trigger for {trigger.action!r} cannot supply {fields}. {INPUT_REMEDY}")
        return found

    def mask(self, text: str) -> str:
        """Replace each checkout's path with its key, for text that goes to the broker or a log."""
        if not self._keys_by_path:
            return text
        paths = "|".join(map(re.escape, sorted(self._keys_by_path, key=len, reverse=True)))
        return re.sub(paths, lambda found: f"<{self._keys_by_path[found[0]]}>", text)

    def mask_json(self, value: Any) -> Any:
        """`mask` for each string in a JSON value. A schema can hold a path, as a field's default."""
        if isinstance(value, dict):
            return {self.mask_json(key): self.mask_json(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.mask_json(item) for item in value]
        return self.mask(value) if isinstance(value, str) else value

    @cached_property
    def _keys_by_path(self) -> dict[str, str]:
        spellings = {
            spelling.rstrip("/"): key
            for key, path in self.repo_paths.items()
            for form in (path, os.path.normpath(path), os.path.realpath(path))
            for spelling in (form, repr(form)[1:-1])  # an OSError quotes its path
        }
        return {spelling: key for spelling, key in spellings.items() if spelling}


def define_node(
    *,
    name: str,
    capabilities: Mapping[str, Callable[..., Any]],
    triggers: Iterable[MessageTrigger] = (),
    repo_paths: Mapping[str, str | os.PathLike[str]] | None = None,
    tags: Iterable[str] = (),
    version: str | None = None,
    max_agents: int | None = None,
    max_concurrency: int = 100,
) -> NodeDefinition:
    """Raises DefinitionError, with the remedy, for anything that a broker would refuse or misread.

    `capabilities` maps names to actions or bare functions. `repo_paths` maps `owner/name` to a checkout on this
    machine; only the keys are published. `max_concurrency` limits the handlers that run at once.
    """
    if not isinstance(name, str) or not name.strip().removeprefix("#") or name.strip().startswith("##"):
        raise DefinitionError("A node needs a name, which is a string that is not blank")
    paths = _repo_paths(repo_paths)
    actions = _actions(capabilities)
    require_positive("max_agents", max_agents)
    require_positive("max_concurrency", max_concurrency or 0)
    if not isinstance(version, str | None):
        raise DefinitionError(f"version is a string, such as '1.2.0', not {version!r}")
    return NodeDefinition(
        name=name.strip().removeprefix("#"),
        capabilities=actions,
        triggers=_triggers(triggers, actions),
        tags=_tags(tags, None if repo_paths is None else sorted(paths)),
        version=version or None,
        max_agents=max_agents,
        max_concurrency=max_concurrency,
        repo_paths=paths,
    )


def _trimmed(what: str, mapping: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(mapping, Mapping):
        raise DefinitionError(f"{what} must be a dict, not {type(mapping).__name__}")
    trimmed: dict[str, Any] = {}
    for key, value in mapping.items():
        if not isinstance(key, str) or not key.strip():
            raise DefinitionError(f"Each key in {what} must be a string that is not blank")
        if key.strip() in trimmed:
            raise DefinitionError(f"{what} has {key.strip()!r} twice")
        trimmed[key.strip()] = value
    return trimmed


def _repo_paths(given: Mapping[str, str | os.PathLike[str]] | None) -> dict[str, str]:
    """Errors name the key, never the path."""
    paths = {}
    for key, path in _trimmed("repo_paths", {} if given is None else given).items():
        if not is_repo_key(key):
            which = "A key that looks like a path" if key.startswith(("/", "~")) else f"The key {key!r}"
            raise DefinitionError(f"{which} in repo_paths must be owner/name, in letters, digits, '.', '_' and '-'")
        if not isinstance(path, str | os.PathLike) or "\0" in str(path) or not Path(path).is_absolute():
            raise DefinitionError(f"repo_paths[{key!r}] must be an absolute path. Path(...).expanduser() expands ~.")
        paths[key] = os.fspath(path)
    return paths


def _actions(capabilities: Mapping[str, Callable[..., Any]]) -> dict[str, Action[..., Any]]:
    actions = {}
    for name, value in _trimmed("capabilities", capabilities).items():
        try:
            actions[name] = value if isinstance(value, Action) else Action(value)
        except DefinitionError as error:
            raise DefinitionError(f"The capability {name!r}: {error}") from None
    if not actions:
        raise DefinitionError("A node needs at least one capability")
    return actions


def _triggers(given: Iterable[MessageTrigger], actions: Mapping[str, object]) -> tuple[DeclaredTrigger, ...]:
    if not isinstance(given, Iterable):
        raise DefinitionError("triggers is a list: triggers=[on_message(...)]")
    declared: dict[str, DeclaredTrigger] = {}
    for trigger in map(declare, given):
        if trigger.action not in actions:
            known = ", ".join(map(repr, actions))
            raise DefinitionError(f"A trigger names {trigger.action!r}, but this node's capabilities are {known}")
        if declared.setdefault(trigger.identity, trigger).input != trigger.input:
            raise DefinitionError(
                f"Two triggers for {trigger.action!r} differ only in input, which a broker cannot see"
            )
    return tuple(declared.values())


def _tags(given: Iterable[str], repo_keys: list[str] | None) -> tuple[str, ...]:
    """A `repo_paths` that is given, even empty, replaces any `repo:` tags written by hand."""
    tags = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else None
    if tags is None or not all(isinstance(tag, str) for tag in tags):
        raise DefinitionError("tags is a list of strings")
    if repo_keys is not None:
        tags = [tag for tag in tags if not tag.startswith(REPO_TAG)] + [REPO_TAG + key for key in repo_keys]
    if any(
        tag.startswith(REPO_TAG) and not is_repo_key(tag.removeprefix(REPO_TAG), owner_optional=True) for tag in tags
    ):
        raise DefinitionError("A repo: tag holds name or owner/name. Paths belong in repo_paths.")
    return tuple(dict.fromkeys(tags))
