"""Runs coding agents: which there are, how each is started and confined, and how a conversation with one goes."""

from relay_sdk.harness.catalog import CATALOG, HARNESSES, Harness, acp_command, find_harness
from relay_sdk.harness.errors import HarnessError
from relay_sdk.harness.launch import LEVELS, Launch, Level, McpCommand, McpServer, McpUrl, Settings
from relay_sdk.harness.redaction import Redactor
from relay_sdk.harness.run_log import RunLog
from relay_sdk.harness.session import Session, check_launch, check_machine, load_driver

__all__ = [
    "CATALOG",
    "HARNESSES",
    "LEVELS",
    "Harness",
    "HarnessError",
    "Launch",
    "Level",
    "McpCommand",
    "McpServer",
    "McpUrl",
    "Redactor",
    "RunLog",
    "Session",
    "Settings",
    "acp_command",
    "check_launch",
    "check_machine",
    "find_harness",
    "load_driver",
]
