"""How `make test-linux-supervisor` starts and ends. What it runs is in tests/machine."""

import os
import signal
import sys

import pytest

from support import ROOT, need
from support.containers import IMAGE, docker

pytestmark = [pytest.mark.docker, pytest.mark.timeout(600)]

SUITE = [sys.executable, ROOT / "docker/supervisor_suite.py"]


def suites():
    return set(docker("ps", "--all", "--format={{.Names}}", "--filter=name=relaylab-supervisor-").split())


def test_a_missing_image_or_engine_is_explained(shell, tmp_path):
    absent = "127.0.0.1:1/python:absent"
    assert f"never pulls one. Run `docker pull {absent}`" in shell.run(*SUITE, absent, status=1).stderr
    shell.env["DOCKER_HOST"] = f"unix://{tmp_path}/absent.sock"
    assert "No Docker engine answers" in shell.run(*SUITE, absent, status=1).stderr


def test_an_interrupted_run_removes_its_own_container_and_no_other(shell):
    base = need(os.environ.get("BASE_IMAGE"), "BASE_IMAGE, which `make test-docker` sets")
    need(docker("images", "--quiet", base), f"the image {base}")
    shell.env |= {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
    bystander = docker("create", f"--name=relaylab-supervisor-bystander-{os.getpid()}", IMAGE)
    try:
        before = suites()
        suite = shell.start(*SUITE, base)
        suite.prints("test session starts", timeout=500)
        assert len(suites() - before) == 1
        assert (suite.end(signal.SIGTERM), suites()) == (128 + signal.SIGTERM, before)
    finally:
        docker("rm", bystander)
