"""The dashboard in Chromium. Any error in its console fails the test."""

import json
import re
import signal
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from broker_emulator.dashboard.link import link
from broker_emulator.dashboard.rendering import to
from broker_emulator.dashboard.serving import PAGES
from support.crew import Crew

pytestmark = pytest.mark.browser

MARKUP = """<i class=injected>"'&amp;</textarea></title><img class=injected src=x>{{7*7}}"""


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def follow(scope, name):
    """Returns once the page's script has run. Until then a form would be sent without it."""
    (found := scope.get_by_role("link", name=name, exact=True).first).click()
    found.page.wait_for_load_state()


def say(tab, text):
    tab.locator("#text").fill(text)
    tab.keyboard.press("Enter")
    expect(tab.locator("#text")).to_have_value("")


def test_a_post_shows_its_result_and_why_other_triggers_did_not_fire(tab, visit, builder):
    visit("channels?name=deploys")
    say(tab, "ship unit")
    fired = tab.locator("#messages > li", has_text="ship unit")
    expect(fired).to_contain_text('{"ok": true, "suite": "unit", "retries": 0}')
    fired.get_by_text("Why other triggers did not fire").click()
    expect(fired.get_by_text("#nightly")).to_be_visible()

    say(tab, "SHIP it")
    missed = tab.locator("#messages > li", has_text="SHIP it")
    expect(missed.get_by_text("the pattern is not in the text")).to_be_visible()
    assert tab.evaluate("window.sameDocument")

    missed.get_by_title("Try it in the pattern tester").click()
    expect(tab.locator("#tester output")).to_have_text("No match")
    tab.get_by_label("Message").fill("né, ship it")
    expect(tab.locator("#tester mark")).to_have_text("ship it")
    expect(tab.locator("#tester dl")).to_have_text('suite"it"')
    tab.get_by_label("Pattern").fill("(")
    expect(tab.locator("#tester output")).to_contain_text("Not a JavaScript regular expression")


def test_an_update_leaves_typing_focus_and_open_details_alone(tab, visit, builder, relay_workspace):
    relay_workspace.post("#deploys", "ship one")
    visit("channels?name=deploys")
    tab.get_by_text("Why other triggers did not fire").click()
    tab.locator("#text").press_sequentially("half a thought")
    tab.keyboard.press("ArrowLeft")
    relay_workspace.post("#another", "which adds a channel above the form")
    for number in range(30):
        relay_workspace.post("#deploys", f"message {number}")
    expect(tab.get_by_text("message 29")).to_be_in_viewport()
    tab.keyboard.type("!")
    expect(tab.locator("#text")).to_have_value("half a though!t")
    expect(tab.locator("#messages > li", has_text="ship one").get_by_text("#nightly")).to_be_visible()

    press(tab, "Live")
    expect(tab.locator("#status")).to_have_text("Paused")
    relay_workspace.post("#deploys", "meanwhile")
    press(tab, "Paused")
    expect(tab.get_by_text("meanwhile")).to_be_visible()


def test_what_is_being_read_stays_where_it_is(tab, visit, alice, api):
    for number in range(30):
        alice.say(f"early {number}")
    visit("channels")
    (reading := tab.get_by_text("early 10")).scroll_into_view_if_needed()
    for number in range(15):
        alice.say(f"late {number}")
    expect(tab.get_by_text("late 14")).to_be_attached()
    expect(reading).to_be_in_viewport()

    visit("journal")
    tab.locator("#entries summary").first.click()
    for _ in range(60):
        api.get("/v1/nodes")
    api.patch("/v1/workspace", {"name": "renamed"})
    expect(tab.get_by_title("Switch workspace")).to_have_text("renamed")
    expect(tab.locator("#entries details[open]")).to_contain_text("/v1/channels/general/messages")
    tab.get_by_role("searchbox").fill("patch")
    expect(tab.locator("#entries summary")).to_have_text([re.compile("PATCH /v1/workspace 200")])


def test_the_demos_link_opens_its_workspace(shell, tab):
    demo = shell.start("broker-emulator", "demo", "--port", 0)
    try:
        tab.goto(demo.prints(r"http\S+token=\S+(?=\n)", timeout=60))
        expect(tab.get_by_role("link", name="demo-builder")).to_be_visible()
        expect(tab.locator("#status")).to_have_text("Live")
        tab.close()
    finally:
        assert demo.end(signal.SIGINT) == 0


def test_an_action_is_invoked_from_its_schema(tab, visit, builder):
    visit("nodes")
    tab.get_by_role("link", name="run:test").click()
    tab.wait_for_load_state()
    tab.get_by_label("suite").fill("e2e")
    tab.get_by_label("retries").fill("two")
    press(tab, "Invoke")
    expect(tab.locator("#from-schema output")).to_have_text("retries must be a whole number")
    tab.get_by_label("retries").fill("2")
    tab.keyboard.press("Enter")
    expect(tab.locator("#result")).to_contain_text('"suite": "e2e", "retries": 2')
    expect(tab.locator("#timeline li")).to_contain_text(["Invoked by dashboard", "Sent to builder", "Completed"])
    follow(tab, "Invoke again…")
    expect(tab.get_by_label("suite")).to_have_value("e2e")


def test_a_spawn_leads_to_its_child_and_its_worker_is_released(tab, visit, builder):
    visit("invoke?node=builder&action=spawn:scripted")
    tab.get_by_label("name string").fill("echo")
    press(tab, "Invoke")
    expect(tab.locator("#children")).to_contain_text("completed")
    follow(tab.locator("#children"), "spawn:scripted")
    expect(tab.locator("#parent")).to_contain_text("by dashboard")
    follow(tab, "Workers")
    press(tab.get_by_role("row", name="echo"), "Release")
    press(tab.get_by_role("dialog"), "Release")
    expect(tab.get_by_text("No workers")).to_be_visible()


def create_agent(tab, visit, name, permission="standard"):
    visit("machines")
    follow(tab, "test-machine")
    expect(tab.locator("#runtimes table")).to_contain_text("scripted")
    tab.get_by_label("Name").fill(name)
    tab.get_by_label("Adapter").select_option("scripted")
    tab.get_by_label("Permission").select_option(permission)
    with tab.expect_navigation():
        press(tab, "Create")


def test_a_bridge_agent_is_created_talked_to_and_stopped(crewx_bridge, tab, visit):
    create_agent(tab, visit, "helper")
    expect(tab.locator("#heading")).to_contain_text("running")
    say(tab, "hello")
    expect(tab.locator("#messages")).to_contain_text("echo: hello")
    say(tab, "!fail")
    press(tab, "Send again")
    expect(tab.locator("#messages .alert.bad")).to_have_count(2)
    press(tab, "Stop")
    expect(tab.locator("#heading")).to_contain_text("stopped")
    follow(tab, "Commands")
    expect(tab.locator("tbody tr")).to_contain_text([re.compile(r"stop_agent[\s\S]*succeeded"), "start_agent"])
    follow(tab, "Runs")
    expect(tab.locator("tbody tr")).to_contain_text(["stopped"])


def test_a_failed_start_has_details_and_is_retried(crewx_bridge, tab, visit):
    create_agent(tab, visit, "bold", "full_access")
    tab.get_by_text("Details").click()
    expect(tab.locator("#messages")).to_contain_text("permission_not_allowed")
    expect(tab.get_by_text("--allow-full-access")).to_be_visible()
    assert crewx_bridge.run("policy", "--allow-full-access").returncode == 0
    press(tab, "Retry")
    expect(tab.locator("#heading")).to_contain_text("running")


def test_a_bridges_sign_in_is_approved_without_a_token(tab, visit, relay_workspace):
    bridge = relay_workspace.bridge()
    command = [sys.executable, "-m", "bridge", "login", "--no-browser"]
    with subprocess.Popen(
        command, env=bridge.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as login:
        try:
            tab.goto(next(found[0] for line in login.stdout if (found := re.search(r"http\S+user_code=\S+", line))))
            tab.get_by_label("As the administrator of").select_option(relay_workspace.slug)
            press(tab, "Approve")
            expect(tab.get_by_role("heading")).to_have_text("Approved")
            assert "Signed in as admin" in login.stdout.read()
        finally:
            login.kill()


def test_a_fault_is_injected_counted_and_removed(tab, visit, api):
    visit("faults")
    tab.get_by_label("Path").fill("/v1/nodes")
    tab.get_by_label("Status").fill("999")
    press(tab, "Add the fault")
    expect(tab.locator("#fault output")).to_contain_text("status: Input should be less than or equal to 599")
    tab.get_by_label("Status").fill("429")
    press(tab, "Add the fault")
    hits = tab.get_by_role("row", name="/v1/nodes").get_by_role("cell").nth(2)
    expect(hits).to_have_text("0")
    assert api.refusal("GET", "/v1/nodes") == (429, "rate_limited")
    expect(hits).to_have_text("1")
    press(tab, "Remove")
    expect(tab.get_by_text("No faults")).to_be_visible()
    assert api.get("/v1/nodes") == []

    follow(tab, "Journal")
    tab.get_by_label("Problems only").check()
    expect(tab.locator("#entries summary")).to_contain_text(["GET /v1/nodes 429 fault:error"])
    expect(tab.locator("#entries summary")).to_have_count(1)


def test_the_clock_a_profile_a_snapshot_and_a_reset(tab, visit, relay_workspace, api):
    relay_workspace.post("#kept", "until the reset")
    visit("workspace")
    press(tab, "+1 h")
    expect(tab.locator("#pages")).to_contain_text("Clock +1 h")
    tab.get_by_role("combobox", name="Relay").select_option("engine-8.6")
    press(tab, "Switch Relay")
    expect(tab.locator("#profiles")).to_contain_text("now engine-8.6")
    press(tab, "Reset the workspace")
    tab.keyboard.press("Enter")  # Cancel has the focus
    with tab.expect_download() as download:
        follow(tab, "Download a snapshot")
    assert "until the reset" in json.dumps(json.loads(download.value.path().read_text())["tables"])
    press(tab, "Reset the workspace")
    press(tab.get_by_role("dialog"), "Reset the workspace")
    expect(tab.locator("#pages")).not_to_contain_text("Clock")
    assert [channel["name"] for channel in api.get("/v1/channels")] == ["general"]


def test_a_lost_connection_shows_and_recovers(shell, tab, port):
    shell.env["BROKER_EMULATOR_ADMIN_TOKEN"] = "for-this-test"
    server = shell.serve(port=port)
    tab.set_viewport_size({"width": 900, "height": 600})
    tab.goto(link(server.url, "for-this-test"))
    assert "token" not in tab.url
    follow(tab, "Channels")
    expect(tab.locator("#status")).to_have_text("Live")
    tab.locator("#text").fill("still here")
    assert server.end(signal.SIGINT) == 0
    expect(tab.get_by_role("alert")).to_contain_text("connection to the emulator is lost")
    press(tab, "Send")
    expect(tab.locator("#composer output")).to_contain_text("did not answer")
    expect(tab.locator("#composer output")).to_be_in_viewport()

    shell.serve(port=port)
    expect(tab.locator("#lost")).to_be_hidden()
    press(tab, "Send")
    expect(tab.locator("#messages")).to_contain_text("still here")
    tab.errors[:] = [error for error in tab.errors if "net::ERR_" not in error]  # the browser logs each attempt


def fill_with_markup(api, workspace):
    """Gives the pages that show it."""
    api.patch("/v1/workspace", {"name": MARKUP})
    api.patch("/v1/channels/general", {"topic": MARKUP})
    author = api.agent(MARKUP)
    schema = {"properties": {MARKUP: {"type": "string", "description": MARKUP}, "e": {"enum": [MARKUP]}}}
    offered = {"name": MARKUP, "metadata": {"description": MARKUP, "input_schema": schema}}
    node = api.node(MARKUP).provider(offered, provider=MARKUP, version=MARKUP)
    node.heartbeat()
    node.ask("agent.register", name=f"worker {MARKUP}")
    api.post("/v1/triggers", {"action_name": MARKUP})
    api.post("/v1/triggers", {"action_name": MARKUP, "channel": MARKUP, "pattern": "<i class=injected>"})
    message = author.say(MARKUP, data={MARKUP: MARKUP})
    author.post(f"/v1/messages/{message['id']}/replies", {"text": MARKUP})
    invocation = node.next("action.invoke")
    node.result(invocation, error=MARKUP)

    crew = Crew(api, workspace.user_token, f"/api/workspaces/{workspace.slug}")
    about = {"name": MARKUP, "platform": MARKUP, "version": MARKUP}
    enrolled = Crew(api, None, "/api/bridge").call("POST", "/enroll", crew.enrollment() | about)
    machine = Crew(api, enrolled["token"], "/api/bridge", id=enrolled["machine_id"])
    runtimes = [{"adapter": MARKUP, "available": each, "version": MARKUP, "problem": MARKUP} for each in (True, False)]
    policy = dict.fromkeys(("adapters", "permissions", "max_runs"), MARKUP)
    machine.beat(runtimes=runtimes, folders=[dict.fromkeys(("id", "name", "identity"), MARKUP)], policy=policy)
    fields = dict.fromkeys(("name", "folder_id", "adapter", "permission", "model", "instructions"), MARKUP)
    agent = crew.call("POST", "/agents", fields | {"machine_id": machine.id})["id"]
    crew.call("POST", f"/agents/{agent}/messages", {"text": MARKUP})
    crew.call("POST", f"/agents/{agent}/start")
    machine.finish(machine.claim(), "failed", diagnostic={"code": MARKUP, "message": MARKUP})
    workspace.faults.add("error", path=f"/{MARKUP}", code=MARKUP, optional=True)
    queries = {
        "node": {"name": MARKUP},
        "invoke": {"node": MARKUP, "action": MARKUP},
        "invocation": {"id": invocation["invocation_id"]},
        "message": {"id": message["id"]},
        "machine": {"id": machine.id},
        "agent": {"id": agent},
    }
    return [to(page, **queries.get(page, {})) for page in PAGES]


def test_markup_stays_text_on_every_page_and_none_is_wider_than_a_phone(tab, visit, api, relay_workspace):
    tab.set_viewport_size({"width": 375, "height": 700})
    for page in fill_with_markup(api, relay_workspace):
        visit(page)
        assert "<i class=injected>" in tab.locator("main").text_content(), page
        assert tab.locator(".injected").count() == 0, page
        assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth"), page

    visit("channels")
    say(tab, f"live {MARKUP}")
    expect(tab.locator("#messages .text").last).to_have_text(f"live {MARKUP}")
    assert tab.locator(".injected").count() == 0
    visit("triggers")
    tab.get_by_label("Message").fill(MARKUP)
    tab.get_by_label("Pattern").fill("(?<all><img.*>)")
    expect(tab.locator("#tester pre")).to_have_text(MARKUP)
    assert tab.locator(".injected").count() == 0
    tab.get_by_title("Switch workspace").click()
    expect(tab.get_by_role("link", name=MARKUP)).to_be_visible()


def test_an_enrollment_code_is_copied_as_commands_and_outlasts_an_update(tab, visit, api, relay_workspace):
    tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
    visit("machines")
    press(tab, "Create a code")
    expect(tab.locator("#enroll output")).to_contain_text("crwb_enroll_")
    Crew(api, relay_workspace.user_token, f"/api/workspaces/{relay_workspace.slug}").machine()
    expect(tab.locator("#machines")).to_contain_text("offline")
    press(tab.locator("#enroll"), "Copy")
    expect(tab.locator("#notice")).to_have_text("Copied")
    enroll, *rest = tab.evaluate("navigator.clipboard.readText()").split("\n")
    assert re.fullmatch(rf"crewx-bridge enroll --url {relay_workspace.url} --code crwb_enroll_\w+", enroll)
    assert rest == ["crewx-bridge folder add .", "crewx-bridge serve"]


def test_the_keyboard_reaches_the_content_and_the_theme_is_remembered(tab, visit, builder):
    visit("nodes")
    tab.keyboard.press("Tab")
    expect(tab.get_by_text("Skip to the content")).to_be_focused()
    tab.keyboard.press("/")
    tab.keyboard.type("nobody")
    expect(tab.get_by_text("Nothing matches")).to_be_visible()
    expect(tab.get_by_role("searchbox")).to_be_focused()
    press(tab, "Switch between light and dark")
    tab.reload()
    expect(tab.get_by_role("searchbox")).to_have_value("nobody")
    expect(tab.locator("html")).to_have_css("color-scheme", "dark")
