import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import need
from support.containers import CLIENT, IMAGE, docker


@pytest.fixture(scope="session", autouse=True)
def _engine():
    answers = shutil.which("docker") and subprocess.run(["docker", "version"], capture_output=True).returncode == 0
    need(answers, "a Docker engine")
    need(docker("images", "--quiet", IMAGE), f"the image {IMAGE}, which `make test-docker` builds")


@pytest.fixture(autouse=True)
def _client(monkeypatch, shell):
    """Tests have a home of their own, in which Docker would find neither its context nor its plugins."""
    for name, value in CLIENT.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("TESTCONTAINERS_RYUK_DISABLED", "true")
    shell.env |= CLIENT | {"TESTCONTAINERS_RYUK_DISABLED": "true"}
    shell.env["PATH"] += f"{os.pathsep}{Path(shutil.which('docker')).parent}"
