"""The package as a user gets it: from a wheel, from a git URL, and through make."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from support import ROOT, need
from support.programs import Program

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]


@pytest.fixture
def checkout(tmp_path):
    """The working tree as a fresh repository."""
    need(shutil.which("git") and (ROOT / ".git").exists(), "git, and a git checkout")
    copy = tmp_path / "checkout"
    listed = subprocess.check_output(["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for step in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Copy"]):
        subprocess.run(["git", *step], cwd=copy, check=True)
    return copy


@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_the_demo_checks_out_once_installed(shell, checkout, tmp_path, source):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    pip, wanted = [tmp_path / "env/bin/pip", "--quiet"], f"git+{checkout.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, checkout], check=True)
        (wanted,) = tmp_path.glob("relaylab-*.whl")
    subprocess.run([*pip, "install", "--constraint", ROOT / "constraints.txt", wanted], check=True)
    shutil.rmtree(checkout)

    shell.env["PATH"] = f"{tmp_path}/env/bin{os.pathsep}{os.defpath}"
    assert "checks out" in shell.run("broker-emulator", "demo", "--check").stdout
    shell.serve()
    shell.run("agent-relay", "fleet", "nodes")
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    assert {each.name for each in (packages / "relay_sdk").iterdir()}.isdisjoint(
        f"{name}.py" for name in ("__init__", "agent", "client", "errors", "models", "node", "relay", "ws")
    )
    assert list(packages.glob("broker_emulator/migrations/versions/*.py"))
    if source == "wheel":
        subprocess.run([*pip, "install", "--constraint", ROOT / "constraints.txt", "pytest"], check=True)
        example = shutil.copytree(ROOT / "examples/release-bot", tmp_path / "example")
        assert "7 passed" in shell.run("pytest", "-W", "error", cwd=example).stdout


def test_make_demo_sets_itself_up_and_keeps_serving(shell, checkout, tmp_path):
    need(shutil.which("make"), "make")
    env = os.environ | {"BROKER_EMULATOR_PORT": "0", "MAKEFLAGS": ""}
    demo = Program(
        ["make", "demo", f"PYTHON={sys.executable}"], tmp_path / "demo", cwd=checkout, env=env, start_new_session=True
    )
    try:
        script = demo.prints(r"(?s)try:\n\n(.*?)\n\n", timeout=800)
        assert '{"ok": true, "suite": "unit"}' in demo.stdout
        shell.env["PATH"] = os.defpath
        assert '"suite": "smoke"' in shell.run("sh", "-ec", script, cwd=checkout).stdout
    finally:
        os.killpg(demo.process.pid, signal.SIGINT)
        demo.process.wait(30)
