"""Where this copy came from (PEP 610), and which versions are there.

`relaylab` is on no public index, where anybody could take the name. So no index is ever asked for it.
"""

import json
import os
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from bridge.errors import BridgeError
from relay_sdk.wire.version import VERSION

NAME = "relaylab"
_REINSTALL = "Install it from its git URL or from a wheel, and `update` can then follow that."


def versions() -> dict[Version, str]:
    """For each version on offer, the requirement that installs it."""
    try:
        origin = json.loads(metadata.distribution(NAME).read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        origin = {}
    if not (url := origin.get("url")):
        raise BridgeError(f"This copy does not record where it came from. {_REINSTALL}")
    path = Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None
    if origin.get("dir_info", {}).get("editable"):
        raise BridgeError(
            f"This is an editable install of {path}. Update that checkout, and run `crewx-bridge service restart`."
        )
    if origin.get("vcs_info", {}).get("vcs") == "git" or (path and (path / ".git").exists()):
        inside = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        own = {Version(VERSION): origin["vcs_info"]["commit_id"]} if "vcs_info" in origin else {}
        return {version: f"git+{url}@{ref}{inside}" for version, ref in (_tags(url) | own).items()}
    if path is not None and path.suffix == ".whl":
        return _wheels(path.parent)
    raise BridgeError(f"There is no list of versions at {url}. {_REINSTALL}")


def _tags(url: str) -> dict[Version, str]:
    command, env = ["git", "ls-remote", "--tags", "--refs", "--", url], os.environ | {"GIT_TERMINAL_PROMPT": "0"}
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60, env=env, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BridgeError(f"The tags of {url} cannot be listed: {error}") from None
    if done.returncode != 0:
        raise BridgeError(f"The tags of {url} cannot be listed: {done.stderr.strip()}")
    found = {}
    for line in done.stdout.splitlines():
        tag = line.partition("refs/tags/")[2]
        with suppress(InvalidVersion):
            found[Version(tag)] = tag
    return found


def _wheels(folder: Path) -> dict[Version, str]:
    found = {}
    for wheel in sorted(folder.glob("*.whl")):
        with suppress(InvalidWheelFilename):
            name, version, *_ = parse_wheel_filename(wheel.name)
            if name == NAME:
                found[version] = f"{NAME} @ {wheel.as_uri()}"
    if not found:
        raise BridgeError(f"This copy came from a wheel in {folder}, where there is none now. Put the new one there.")
    return found
