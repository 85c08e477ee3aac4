"""Docker's command line, and a compose project of a test's own."""

import json
import os
import re
import secrets
import shlex
import socket
import subprocess
from pathlib import Path

from support import ROOT, need, pages

IMAGE = os.environ.get("RELAYLAB_IMAGE", "relaylab:local")
CLIENT = {"DOCKER_CONFIG": str(Path.home() / ".docker")} | {
    name: value for name, value in os.environ.items() if name.startswith("DOCKER_")
}


def docker(*arguments, env=None, status=0):
    __tracebackhide__ = True
    env = {"PATH": os.environ["PATH"], **CLIENT, **(env or {})}
    command = ["docker", *map(str, arguments)]
    done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=150)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout.strip()


def inspect(container):
    return json.loads(docker("container", "inspect", container))[0]


def free_port():
    """Compose must be told the port, to print links that hold it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def documented(heading):
    """The commands under a heading of the Docker page, as a script."""
    text = (ROOT / "docs/docker.md").read_text().partition(f"# {heading}\n")[2].partition("\n## ")[0]
    (block,) = [each for each in pages.blocks("docs/docker.md", "console") if each in text]
    return re.sub(r"(?m)^\$ ", "", block)


class Project:
    """compose.yaml under a name and on a port of its own. Calling it runs `docker compose`."""

    def __init__(self, **variables):
        plugins = docker("info", "--format={{range .ClientInfo.Plugins}}{{.Name}} {{end}}")
        need("compose" in plugins.split(), "Docker Compose v2")
        self.name, self.port = f"relaylab-test-{secrets.token_hex(4)}", free_port()
        self.env = {
            "COMPOSE_FILE": str(ROOT / "compose.yaml"),
            "COMPOSE_PROJECT_NAME": self.name,
            "RELAYLAB_PORT": str(self.port),
            "RELAYLAB_IMAGE": IMAGE,
            **variables,
        }

    def __call__(self, *arguments, **options):
        __tracebackhide__ = True
        return docker("compose", *arguments, env=self.env, **options)

    def containers(self, service=None):
        labels = [f"project={self.name}", *([f"service={service}"] if service else [])]
        return docker(
            "ps", "--all", "--quiet", *(f"--filter=label=com.docker.compose.{each}" for each in labels)
        ).split()

    def container(self, service):
        (id,) = self.containers(service)
        return id

    def variables(self, service):
        """What `host-env` exports."""
        exported = self("exec", "-T", service, "host-env").splitlines()
        return dict(shlex.split(line)[1].split("=", 1) for line in exported)

    def remove(self):
        if left := self.containers():
            docker("rm", "--force", *left)
        self("--profile", "*", "down", "--volumes")
