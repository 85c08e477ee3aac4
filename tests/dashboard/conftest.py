import os
import re
import shutil

import httpx
import pytest
from pydantic import BaseModel

from broker_emulator.dashboard.link import link
from relay_sdk.fleet import action, define_node, on_message, spawn
from support import need


class RunTest(BaseModel):
    suite: str
    retries: int = 0


@action
def run_test(input: RunTest):
    """Run a test suite."""
    if input.suite == "broken":
        raise ValueError("3 tests failed")
    return {"ok": True, **input.model_dump()}


@pytest.fixture
def builder(relay_workspace, folder):
    node = define_node(
        name="builder",
        capabilities={"run:test": run_test, "spawn:scripted": spawn("scripted", cwd=folder)},
        triggers=[
            on_message("run:test", channel="#deploys", match=re.compile(r"[Ss]hip (?P<suite>\w+)")),
            on_message("run:test", channel="#nightly", input={"suite": "all"}),
        ],
    )
    return relay_workspace.serve(node)


class Visitor:
    """What a signed-in browser does, without one."""

    def __init__(self, client, workspace_id):
        self.client, self.base = client, f"/w/{workspace_id}/"

    def read(self, page, /, **query):
        __tracebackhide__ = True
        response = self.client.get(self.base + page, params=query or None)
        assert response.status_code == 200, response.text
        return response.text

    def text(self, page, /, **query):
        return " ".join(re.sub(r"<[^>]*>", " ", self.read(page, **query).partition("<main")[2]).split())

    def send(self, form, /, **fields):
        origin = {"origin": str(self.client.base_url).rstrip("/")}
        return self.client.post(self.base + form, json=fields, headers=origin).raise_for_status().json()

    def submit(self, form, /, **fields):
        __tracebackhide__ = True
        answer = self.send(form, **fields)
        assert "problem" not in answer, answer
        return answer


@pytest.fixture
def stranger(relay_emulator):
    with httpx.Client(base_url=relay_emulator.url, verify=False, trust_env=False, timeout=20) as client:
        yield client


@pytest.fixture
def visitor(stranger, relay_emulator, relay_workspace):
    stranger.get(link("", relay_emulator.admin_token))
    return Visitor(stranger, relay_workspace.id)


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    """For one module only, since Playwright's event loop would be in the way of async tests."""
    from playwright.sync_api import expect, sync_playwright

    program = need(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path_factory.mktemp("browser"))}
        yield playwright.chromium.launch(executable_path=program, env=env)


@pytest.fixture
def tab(chromium):
    """Not signed in. The test fails if `errors`, which holds the console's, is left with any."""
    with chromium.new_context() as context:
        tab = context.new_page()
        errors = tab.errors = []
        tab.on("console", lambda message: errors.append(message.text) if message.type in ("error", "warning") else None)
        tab.on("pageerror", lambda error: errors.append(str(error)))
        yield tab
        assert errors == []


@pytest.fixture
def visit(relay_emulator, relay_workspace, tab):
    """Opens one of the workspace's pages, and waits until it is live."""
    tab.request.get(link(relay_emulator.url, relay_emulator.admin_token), max_redirects=0)

    def visit(page):
        tab.goto(f"{relay_emulator.url}/w/{relay_workspace.id}/{page}")
        tab.locator("#status[data-state=live]").wait_for()
        tab.evaluate("window.sameDocument = true")

    return visit
