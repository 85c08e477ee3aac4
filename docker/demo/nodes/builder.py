"""A node that pretends to run test suites, and spawns scripted agents in its repository."""

import re
from pathlib import Path

from broker_emulator.cli.demo_node import run_test
from relay_sdk.fleet import define_node, on_message, spawn

node = define_node(
    name="builder",
    capabilities={"run:test": run_test, "spawn:scripted": spawn("scripted", permission="read_only")},
    triggers=[on_message("run:test", channel="#deploys", match=re.compile(r"[Ss]hip (?P<suite>\w+)"))],
    repo_paths={"acme/api": Path(__file__).parent.parent / "repos/api"},
)
