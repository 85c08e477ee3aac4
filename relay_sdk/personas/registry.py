"""Finds a persona in the layers of folders that may hold it, and applies its overlays."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from relay_sdk.personas import files
from relay_sdk.personas.errors import PersonaError
from relay_sdk.personas.files import PersonaFile
from relay_sdk.personas.model import Persona
from relay_sdk.wire.codec import explain
from relay_sdk.wire.documents import parse_object

_JSON = "*.[jJ][sS][oO][nN]"
_IN_PROJECT = Path(".agentworkforce", "workforce")

Layer = list[PersonaFile]


@dataclass(frozen=True)
class Resolved:
    persona: Persona
    source: str
    """The layer that it came from: `path`, `cwd`, `cwd:agents`, `user`, `user:agents` or `dir:<n>`."""
    path: Path
    skill_folders: tuple[Path, ...]
    """Where its local skills are looked for."""
    warnings: tuple[str, ...]


class Registry:
    """It reads each file once, so make one for each request.

    `projects` are searched first, in order. `persona_dirs` replaces the folders of the user's own configuration.
    """

    def __init__(self, projects: Sequence[Path], persona_dirs: Iterable[Path] | None = None) -> None:
        self._projects = list(dict.fromkeys(projects))
        self._home = Path(os.environ.get("AGENT_WORKFORCE_HOME") or Path.home() / _IN_PROJECT).expanduser()
        personal = Path(os.environ.get("AGENT_WORKFORCE_CONFIG_DIR") or self._home / "personas").expanduser()
        folders = list(persona_dirs) if persona_dirs is not None else self._configured() or [personal]
        self._folders = [
            *(
                (source, project / _IN_PROJECT / folder, pattern)
                for project in self._projects
                for source, folder, pattern in (
                    ("cwd", "personas", _JSON),
                    ("cwd:agents", "agents", "*/persona.json"),
                )
            ),
            *(("user" if each == personal else f"dir:{n}", each, _JSON) for n, each in enumerate(folders, 1)),
            *([("user:agents", self._home / "agents", "*/persona.json")] if persona_dirs is None else []),
        ]

    def resolve(self, reference: str, *, confined: bool = False) -> Resolved:
        """By id, intent or JSON path. With `confined`, a path must lie in a project or a folder of personas."""
        reference = reference.strip()
        if reference.lower().endswith(".json") or "/" in reference or "\\" in reference:
            return self._apply(files.load(self._locate(reference, confined), "path"), -1)
        if not reference or "@" in reference:
            raise PersonaError("invalid_reference", "Name a persona by its id, with no @, or by the path of its file")
        if found := self._find(reference, 0):
            return self._apply(*found)
        known = sorted({file.persona.id for layer in self._layers for file in layer if file.persona})
        hint = f"There are {', '.join(known[:50])}" if known else f"There are none in {_IN_PROJECT}/personas"
        broken = [f" {file.error(file.problem)}." for layer in self._layers for file in layer if file.problem]
        raise PersonaError("unknown_persona", f"There is no persona {reference[:100]!r}. {hint}.{''.join(broken[:3])}")

    def everything(self) -> Iterator[Resolved | PersonaError]:
        """Each persona as its id resolves, and each file that cannot be used."""
        errors = [file.error(file.problem) for layer in self._layers for file in layer if file.problem]
        for id in sorted({file.persona.id for layer in self._layers for file in layer if file.persona}):
            try:
                found = self._find(id, 0)
                assert found is not None
                yield self._apply(*found)
            except PersonaError as error:
                errors.append(error)
        yield from {str(error): error for error in errors}.values()

    def _configured(self) -> list[Path]:
        config = self._home / "config.json"
        try:
            folders = parse_object(files.read_bytes(config)).get("personaDirs", []) if config.exists() else []
            if not isinstance(folders, list) or not all(isinstance(folder, str) for folder in folders):
                raise ValueError("personaDirs must be a list of folders")
        except ValueError as error:
            raise PersonaError("invalid_persona", f"The personas' config.json is broken: {error}", config) from None
        return [self._home / os.path.expanduser(folder) for folder in folders]  # noqa: PTH111

    @cached_property
    def _layers(self) -> list[Layer]:
        return [
            # A hidden file is an editor's or a file manager's.
            [files.load(path, source) for path in sorted(folder.glob(pattern)) if not path.name.startswith(".")]
            for source, folder, pattern in self._folders
        ]

    def _locate(self, reference: str, confined: bool) -> Path:
        if not reference.lower().endswith(".json") or "\0" in reference:
            raise PersonaError("invalid_reference", "A persona's path ends in .json")
        paths = [Path(os.path.realpath(project / reference.replace("\\", "/"))) for project in self._projects]
        roots = [root.resolve() for root in (*self._projects, *(folder for _, folder, _ in self._folders))]
        allowed = [path for path in paths if not confined or any(map(path.is_relative_to, roots))]
        if not allowed:
            raise PersonaError("not_allowed", "A persona's file must be in the node's project or its persona folders")
        for path in filter(os.path.exists, allowed):
            return path
        raise PersonaError("invalid_reference", f"There is no persona file {allowed[0].name[:100]!r} at that path")

    @cached_property
    def _index(self) -> list[dict[str, Layer]]:
        index: list[dict[str, Layer]] = [{} for _ in self._layers]
        for by_name, layer in zip(index, self._layers, strict=True):
            for file in layer:
                for name in file.names:
                    by_name.setdefault(name, []).append(file)
        return index

    def _find(self, name: str, start: int) -> tuple[PersonaFile, int] | None:
        """An id goes before an intent. An intent finds the persona's id, and so any overlay on that."""
        for at in range(start, len(self._index)):
            found = [file for file in self._index[at].get(name, []) if not file.persona or file.persona.id == name]
            if len(found) > 1 and not any(file.problem for file in found):
                raise found[0].error(f"{found[1].path.name} in the same layer also has the id {name!r}")
            if found and (unknown := [file for layer in self._layers[start:at] for file in layer if file.anonymous]):
                raise unknown[0].error(f"{unknown[0].problem}. It may be meant to override {name!r}")
            if found:
                return min(found, key=lambda file: file.problem is None), at
        for by_name in self._index[start:]:
            if ids := sorted({file.persona.id for file in by_name.get(name, []) if file.persona}):
                if len(ids) > 1:
                    raise PersonaError("invalid_reference", f"{name!r} is the intent of {', '.join(ids)}. Name one.")
                return self._find(ids[0], start)
        return None

    def _apply(self, file: PersonaFile, layer: int) -> Resolved:
        if (persona := file.persona) is None:
            raise file.error(str(file.problem))
        folders = (file.path.parent, file.path.parent.parent, *self._projects)
        own = Resolved(persona, file.source, file.path, folders, tuple(file.warnings))
        if persona.intent:
            return own
        extended = persona.extends or persona.id
        if (found := self._find(extended, layer + 1)) is None:
            remedy = "A persona that stands alone needs an `intent`"
            raise file.error(f"it is an overlay on {extended!r}, which no lower layer has. {remedy}")
        base = self._apply(*found)
        try:
            merged = persona.over(base.persona)
        except ValidationError as error:
            raise file.error(f"over {extended!r}, {explain(error)}") from None
        folders = folders if "skills" in persona.model_fields_set else base.skill_folders
        return replace(own, persona=merged, skill_folders=folders, warnings=base.warnings + own.warnings)
