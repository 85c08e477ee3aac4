"""supervisor_suite.py IMAGE [PYTEST ARGUMENT...]: runs Bridge's supervisor tests in a container that has nothing else.

tests/machine/in_container.py checks, from the inside, each restriction that is made here.
"""

import hashlib
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from engine import image_id
from fill_wheelhouse import WHEELHOUSE, download
from requirements import ROOT, TO_RUN, TO_TEST

ENVIRONMENTS = ROOT / ".clients/supervisor"
SOURCE = ["bridge", "broker_emulator", "relay_sdk", "tests", "pyproject.toml", "README.md", "LICENSE"]
TESTS = [f"tests/machine/{name}.py" for name in ("in_container", "test_runs", "test_state", "test_decisions")]
# These need root. in_container.py has the ownership checks in a form that does not.
NOT_AS_ROOT = "not (root_is_refused or needs_the_owners_checkout or foreign-chown)"
UID, GID = (os.getuid(), os.getgid()) if os.getuid() else (65534, 65534)
# Docker hands a container the proxies of its client's config, passwords included, unless they are set.
PROXIES = [case(f"{kind}_proxy") for kind in ("http", "https", "ftp", "all", "no") for case in (str.lower, str.upper)]


def mount(source: Path, target: str, *, writable: bool = False) -> str:
    return f'--mount=type=bind,"source={source}",target={target}{"" if writable else ",readonly"}'


def run(image: str, mounts: Sequence[str], command: Sequence[str]) -> int:
    """However this ends, it removes the container that it named, and no other."""
    name = f"relaylab-supervisor-{secrets.token_hex(6)}"
    flags = [
        *("--rm", f"--name={name}", "--pull=never", "--init", "--entrypoint=", "--no-healthcheck", "--workdir=/src"),
        *("--network=none", "--read-only", f"--user={UID}:{GID}", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
        *(f"--tmpfs={path}:exec,uid={UID},gid={GID},mode=700" for path in ("/tmp", "/home/tester", "/checkout")),
        "--tmpfs=/checkout/foreign/kept",  # Docker makes `foreign` as root, which the tests could not
        *(f"--env={each}" for each in ("HOME=/home/tester", "RELAYLAB_TESTS_STRICT=1")),
        *(f"--env={each}=" for each in PROXIES),
        *(mount(ROOT / each, f"/src/{each}") for each in SOURCE),
    ]
    try:
        return subprocess.run(["docker", "run", *flags, *mounts, image, *command], stdin=subprocess.DEVNULL).returncode
    finally:
        subprocess.run(["docker", "rm", "--force", "--volumes", name], capture_output=True)


def environment_for(image: str) -> Path:
    """A virtual environment for the image's Python, whatever this machine's is. It is kept for the next run."""
    inputs = b"".join((ROOT / each).read_bytes() for each in ("pyproject.toml", "constraints.txt"))
    folder = ENVIRONMENTS / hashlib.sha256(repr([image, UID, inputs, TO_TEST]).encode()).hexdigest()[:16]
    if (folder / ".made").exists():
        return folder
    print(f"Installing the dependencies in {folder.relative_to(ROOT)}", flush=True)
    shutil.rmtree(ENVIRONMENTS, ignore_errors=True)
    folder.mkdir(parents=True)
    os.chown(folder, UID, GID)
    install = 'python3 -m venv /venv && /venv/bin/pip install --quiet --no-index --find-links /wheels "$@"'
    with tempfile.TemporaryDirectory(dir=ENVIRONMENTS) as scratch:
        (wheels := Path(scratch)).chmod(0o755)
        download(image, wheels, offline=any(WHEELHOUSE.glob("*.whl")))
        mounts = [mount(folder, "/venv", writable=True), mount(wheels, "/wheels")]
        if run(image, mounts, ["sh", "-c", install, "sh", *TO_RUN, *TO_TEST, "--editable", "/src"]):
            raise SystemExit("error: The dependencies could not be installed. The image needs python3 and its venv.")
    (folder / ".made").touch()
    return folder


def main(name: str, *arguments: str) -> int:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    image = image_id(name)
    pytest = ["/venv/bin/pytest", "-p", "no:cacheprovider", "-n", "2", "-k", NOT_AS_ROOT, *TESTS, *arguments]
    return run(image, [mount(environment_for(image), "/venv")], pytest)


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
