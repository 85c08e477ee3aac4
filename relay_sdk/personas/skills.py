"""A persona's skills. They go in a folder of their own, so the project's files are never touched."""

import asyncio
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from relay_sdk.harness import Launch, Redactor
from relay_sdk.harness.environment import inherited_by_all
from relay_sdk.harness.family import Family
from relay_sdk.personas import files
from relay_sdk.personas.errors import PersonaError
from relay_sdk.personas.model import Skill
from relay_sdk.personas.registry import Resolved

_WORD = r"\w[\w.-]*"
_PACKAGE = re.compile(rf"(?:https://[\w.-]+/packages/)?(@?{_WORD}/{_WORD})/?")
_GITHUB = re.compile(
    rf"(?P<repo>https://github\.com/{_WORD}/{_WORD})"
    rf"(?:/?#(?P<named>{_WORD})|(?P<tree>/tree/{_WORD})(?:/[\w.-]+)*?/(?P<folder>{_WORD})/?)"
)


@dataclass(frozen=True)
class Source:
    """A local skill has its `text`, and a remote one the arguments with which `npx` installs it."""

    skill: Skill
    name: str
    text: str | None = field(default=None, repr=False)
    install: tuple[str, ...] = ()


def locate(resolved: Resolved, harness: str, *, allow_remote: bool, warnings: list[str]) -> list[Source]:
    sources = []
    for skill in resolved.persona.skills:
        if skill.source.endswith(".md") and "://" not in skill.source:
            paths = (folder / skill.source.replace("\\", "/") for folder in resolved.skill_folders)
            if path := next(filter(Path.exists, paths), None):
                sources.append(_local(skill, path))
            else:
                warnings.append(f"The skill {skill.id!r} was left out: its file was not found")
        else:
            sources.append(_remote(skill, harness))
            if not allow_remote:
                remedy = "The node's owner can permit that with allow_remote_skills=True."
                raise PersonaError("not_allowed", f"The skill {skill.id!r} would be downloaded. {remedy}")
    return sources


def _local(skill: Skill, path: Path) -> Source:
    try:
        return Source(skill, path.parent.name if path.name == "SKILL.md" else path.stem, files.read_text(path))
    except ValueError as error:
        raise PersonaError("skill_failed", f"The skill {skill.id!r} cannot be used: {error}", path) from None


def _remote(skill: Skill, harness: str) -> Source:
    if package := _PACKAGE.fullmatch(skill.source):
        return Source(skill, package[1].partition("/")[2], install=("prpm", "install", package[1], "--as", harness))
    if found := _GITHUB.fullmatch(skill.source):
        name, where = found["named"] or found["folder"], found["repo"] + (found["tree"] or "")
        return Source(skill, name, install=("skills", "add", where, "--skill", name, "-y"))
    kinds = "a .md file, scope/name, or a GitHub URL that names a skill"
    raise PersonaError("skill_failed", f"The source of the skill {skill.id!r} must be {kinds}")


async def install(sources: list[Source], folder: Path, launch: Launch) -> str:
    """Returns the instructions that tell the agent of them."""
    lines = ["You have these skills. Read a skill's file before you do what it covers."]
    for at, source in enumerate(sources, 1):
        own = folder / f"{at}-{source.name}"
        own.mkdir(parents=True)
        if source.text is None:
            await _download(source, own, launch.start_seconds)
        else:
            (own / "SKILL.md").write_text(source.text, encoding="utf-8")
        if (file := min(own.rglob("SKILL.md"), default=None)) is None:
            raise PersonaError("skill_failed", f"Installing the skill {source.skill.id!r} left no SKILL.md")
        lines.append(f"- {source.skill.id}: {source.skill.description} ({file})")
    return "\n".join(lines)


async def _download(source: Source, folder: Path, seconds: float) -> None:
    env, problem = inherited_by_all(), f"The skill {source.skill.id!r} could not be installed"
    if (npx := shutil.which("npx", path=env["PATH"])) is None:
        raise PersonaError("skill_failed", f"{problem}: the node has no npx")
    family = Family(folder, env)
    try:
        status, output = await asyncio.wait_for(family.output_of([npx, "-y", *source.install]), seconds)
    except TimeoutError:
        raise PersonaError("skill_failed", f"{problem} in {seconds:g} s") from None
    finally:
        await family.stop()
    if status != 0:
        said = Redactor(paths={"~": Path.home(), "<scratch>": folder}).diagnostic(output)
        raise PersonaError("skill_failed", f"{problem}: {said}")
