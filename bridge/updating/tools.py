"""The commands that put a requirement into this environment, and into no other."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from bridge.errors import BridgeError
from bridge.updating.source import NAME


@dataclass(frozen=True)
class Tool:
    name: str
    steps: tuple[tuple[str, ...], ...]
    """Each is followed by the requirement."""
    env: dict[str, str] = field(default_factory=dict)

    def install(self, requirement: str) -> bool:
        """Its output is the user's to see."""
        env = os.environ | self.env
        return all(
            subprocess.run([*step, requirement], stdin=subprocess.DEVNULL, env=env, cwd="/", check=False).returncode
            == 0
            for step in self.steps
        )

    def by_hand(self, requirement: str) -> str:
        settings = [f"{name}={shlex.quote(value)}" for name, value in self.env.items()]
        return " && ".join(" ".join([*settings, shlex.join([*step, requirement])]) for step in self.steps)


def _program(name: str) -> str:
    if (found := shutil.which(name)) is None:
        raise BridgeError(f"This copy was installed by {name}, which is not on the PATH")
    return found


def own_tool(*, same_version: bool) -> Tool:
    prefix = Path(sys.prefix)
    if (described := prefix / "pipx_metadata.json").exists():
        suffix = json.loads(described.read_bytes())["main_package"].get("suffix")
        step = (_program("pipx"), "install", "--quiet", "--force", *([f"--suffix={suffix}"] if suffix else []))
        return Tool("pipx", (step,), {"PIPX_HOME": str(prefix.parent.parent)})
    again = ("--quiet", "--reinstall-package", NAME, "--python", sys.executable)
    if (prefix / "uv-receipt.toml").exists():
        base = (*again[:-1], os.path.realpath(sys.executable))
        return Tool("uv", ((_program("uv"), "tool", "install", *base),), {"UV_TOOL_DIR": str(prefix.parent)})
    distribution = metadata.distribution(NAME)
    if (distribution.read_text("INSTALLER") or "").strip() == "uv":
        return Tool("uv", ((_program("uv"), "pip", "install", *again),))
    for_user = sys.prefix == sys.base_prefix and not Path(str(distribution.locate_file(""))).is_relative_to(prefix)
    pip = (sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *["--user"] * for_user)
    return Tool("pip", (*[(*pip, "--force-reinstall", "--no-deps")] * same_version, pip))
