"""What a harness inherits. Everything else in this process's environment stays here."""

import os
import shutil
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from relay_sdk.harness.catalog import Harness
from relay_sdk.harness.errors import HarnessError

_GENERAL = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "TZ", "LANG", "LC_*", "XDG_*_HOME"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "DO_NOT_TRACK", "DISABLE_TELEMETRY"),
)


def inherited(patterns: Iterable[str]) -> dict[str, str]:
    patterns = list(patterns)
    return {name: value for name, value in os.environ.items() if any(fnmatchcase(name, each) for each in patterns)}


def inherited_by_all() -> dict[str, str]:
    return {"PATH": os.defpath, **inherited(_GENERAL)}


def environment_for(harness: Harness, extra: Mapping[str, str]) -> dict[str, str]:
    return {**inherited_by_all(), **inherited(harness.variables), **extra}


def command_of(harness: Harness, env: Mapping[str, str]) -> list[str]:
    """With the program's absolute path, so that nothing in the agent's folder can stand in for it."""
    program, *arguments = harness.command
    found = shutil.which(program, path=env["PATH"])
    if found is None:
        remedy = f"Install {harness.package or 'it'}, or put it on the PATH of the process that starts it."
        raise HarnessError("runtime_missing", f"{harness.title} is not installed: no {Path(program).name!r}. {remedy}")
    return [str(Path(found).absolute()), *arguments]
