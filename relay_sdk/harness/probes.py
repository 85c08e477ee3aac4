"""Whether a harness is installed and signed in. No probe proves that a credential is valid."""

import asyncio
import re
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from relay_sdk.harness.catalog import HARNESSES, Harness
from relay_sdk.harness.environment import command_of, environment_for
from relay_sdk.harness.errors import HarnessError
from relay_sdk.harness.family import Family

PROBE_SECONDS = 15


@dataclass(frozen=True)
class Probe:
    available: bool
    version: str | None = None
    signed_in: bool | None = None
    """None where that cannot be told."""
    problem: str | None = None


async def probe(harness: Harness, env: Mapping[str, str] | None = None, *, seconds: float = PROBE_SECONDS) -> Probe:
    """An ACP harness is only looked for: it has no common version flag, and only a session shows its sign-in."""
    env = environment_for(harness, env or {})
    try:
        command = command_of(harness, env)
        if harness.driver == "acp":
            return Probe(available=True)
        with tempfile.TemporaryDirectory() as folder:
            family = Family(Path(folder), env)
            try:
                return await _ask(harness, family, command, seconds)
            finally:
                await family.stop(grace=0.5)
    except HarnessError as error:
        return Probe(available=False, problem=str(error))


def probe_each(names: Collection[str] = HARNESSES) -> dict[str, Probe]:
    """All at once, for a command that has no event loop."""

    async def gather() -> list[Probe]:
        return await asyncio.gather(*(probe(HARNESSES[name]) for name in names))

    return dict(zip(names, asyncio.run(gather()), strict=True))


async def _ask(harness: Harness, family: Family, command: list[str], seconds: float) -> Probe:
    try:
        status, text = await asyncio.wait_for(family.output_of([*command, "--version"]), seconds)
    except TimeoutError:
        return Probe(available=False, problem=f"`{harness.id} --version` had not finished after {seconds:g} s")
    if status != 0:
        return Probe(available=False, problem=f"`{harness.id} --version` failed")
    version = next(iter(re.findall(r"\d+\.\d+[\w.-]*", text)), None)
    try:
        return Probe(True, version, await asyncio.wait_for(_signed_in(harness.id, family, command), seconds))
    except TimeoutError:
        return Probe(True, version)


async def _signed_in(id: str, family: Family, command: list[str]) -> bool | None:
    if id == "codex":  # it also says no where a key in the environment would work
        return (await family.output_of([*command, "login", "status"]))[0] == 0 or None
    if id == "claude":
        return {0: True, 1: False}.get((await family.output_of([*command, "auth", "status"]))[0] or 0)
    if id == "pi":
        return "No models available" not in (await family.output_of([*command, "--list-models"]))[1]
    return None  # openclaw's check gives either answer on a working set-up
