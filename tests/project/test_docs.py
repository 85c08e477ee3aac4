"""The docs' examples run, and their tables agree with the product."""

import dataclasses
import re
import shlex
import shutil
import sys
from typing import get_args

import pytest

from bridge.errors import RECOVERY
from bridge.protocol import DiagnosticCode
from broker_emulator.core.clock import Timers
from broker_emulator.crewx import service as crewx
from broker_emulator.relay.departures import Departure
from broker_emulator.relay.profiles import Trait
from broker_emulator.relay.service import ENDPOINTS, SOCKETS
from broker_emulator.relay.triggers.firing import REASONS
from relay_sdk.harness import HARNESSES, find_harness, scripted
from relay_sdk.wire.frames import CLIENT_FRAMES
from support import ROOT, need, pages

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
RUN_WITH_OFFICIAL_CLIENTS = "docs/official-clients.md"


def section(page, heading):
    return re.search(rf"(?ms)^#+ {heading}\n(.*?)(?=^## |\Z)", (ROOT / page).read_text())[1]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p != RUN_WITH_OFFICIAL_CLIENTS and pages.blocks(p, "python") + pages.blocks(p, "sh")]
)
@pytest.mark.slow
def test_the_examples_run(shell, page):
    shell.serve()
    shell.env["CREWX_BRIDGE_ALLOW_ROOT"] = "1"
    files = pages.write_python_examples(page, shell.project)
    for persona in pages.blocks(page, "json"):
        (folder := shell.project / ".agentworkforce/workforce/personas").mkdir(parents=True)
        (folder / "reviewer.json").write_text(persona)
    for seed in pages.blocks(page, "toml"):
        (shell.project / "seed.toml").write_text(seed)
    script = []
    for line in "".join(pages.blocks(page, "sh")).splitlines():
        if line.startswith("agent-relay node up"):
            shell.start(*shlex.split(line))
            shell.run("agent-relay", "node", "status", "--wait-for", 30)
        elif not line.startswith(("make ", "broker-emulator serve")):  # test_install.py runs make
            need(not line.startswith("curl") or shutil.which("curl", path=shell.env["PATH"]), "curl")
            script.append(line)
    for file in files:
        shell.run(*(["pytest"] if file.name.startswith("test_") else [sys.executable]), file.name)
    shell.run("sh", "-ec", "\n".join(script))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", (ROOT / page).read_text()):
        text = ((ROOT / page).parent / target if target else ROOT / page).read_text()
        headings = ["-".join(re.findall(r"\w+", heading.lower())) for heading in re.findall(r"(?m)^#+ (.*)", text)]
        assert not anchor or anchor in headings


def test_the_coverage_table_lists_exactly_the_routes_that_are_served():
    emulated = section("docs/coverage.md", "Emulated")
    listed = {
        (method, path): set(re.findall(r"\b[WANO]\b", tokens))
        for path, methods in re.findall(r"\| `(/v1\S+)` \| (.*) \|", emulated)
        for method, tokens in re.findall(r"(\w+) \((.*?)\)", methods)
    }
    served = {("GET", path): set(connection.who) for path, connection in SOCKETS.items()}
    for endpoint in ENDPOINTS:
        # These let a workspace key in only to tell it that it needs an agent's token.
        needs_identity = "agent" in endpoint.parameters or (
            endpoint.method == "POST" and endpoint.path.endswith("/messages")
        )
        served[endpoint.method, endpoint.path] = set(endpoint.who) - ({"W"} if needs_identity else set())
    assert listed == served
    assert all(f"`{frame}`" in emulated for frame in CLIENT_FRAMES)


def test_the_crewx_page_lists_exactly_the_routes_that_are_served():
    rows = "".join(re.findall(r"(?m)^\| (`[A-Z]+ .*?) \|", (ROOT / "docs/crewx.md").read_text().partition("## Gen")[0]))
    listed = re.findall(r"`(\w+) ([^`]+)`", rows.replace("…", "/api/workspaces/{slug}"))
    assert sorted(listed) == sorted((endpoint.method, endpoint.path) for endpoint in crewx.ENDPOINTS)
    assert all(f"`{code}`" in section("docs/crewx.md", "Machines") for code in get_args(DiagnosticCode))
    assert RECOVERY.keys() == set(get_args(DiagnosticCode))


def test_the_routes_listed_as_missing_say_so(api):
    missing = re.findall(r"`(GET|POST) (/v1\S+)`", section("docs/coverage.md", "Missing"))
    assert len(missing) > 10
    for method, path in missing:
        assert "is not emulated" in api.request(method, path).text


def test_each_harness_and_order_is_documented():
    rows = re.findall(r"(?m)^\| (`.*?) \|", (ROOT / "docs/harnesses.md").read_text())
    named = [name.split()[0] for row in rows for name in re.findall(r"`(.*?)`", row)]
    assert {find_harness(name) for name in named if name[0] != "!"} == set(HARNESSES.values())
    assert [name for name in named if name[0] == "!"] == list(scripted.ORDERS)


def test_each_departure_timer_and_reason_is_documented():
    departures = re.findall(r"(?m)^\| `(\w+)` \|", section("docs/coverage.md", "Work is kept").partition("###")[0])
    assert sorted(departures) == sorted(departure.name.lower() for departure in Departure)
    timers = re.findall(r"(?m)^\| `(\w+)` \| ([\d,.]+) \|", section("docs/emulator.md", "Timers"))
    assert {name: float(seconds.replace(",", "")) for name, seconds in timers} == dataclasses.asdict(Timers())
    assert all(f"`{reason}`" in section("docs/lab.md", "The journal") for reason in REASONS)


def test_the_table_of_generations_is_the_products():
    rows = re.findall(r"(?m)^\| ([\d.]+|never) \| (.*) \| (yes|no) \|", section("docs/rollout.md", "Relay profiles"))
    assert [row[1:] for row in rows] == [(each.description, "yes" if each.compatible else "no") for each in Trait]
    assert all(row[0] in ("never", ".".join(map(str, each.since))) for row, each in zip(rows, Trait, strict=True))
