"""The pytest fixtures. Nothing else is imported until a test asks for one."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from broker_emulator.testing import Bridge, Emulator, RelayWorkspace


@pytest.fixture(scope="session")
def relay_emulator() -> Iterator["Emulator"]:
    """One in-memory emulator on a free port, for the whole test run."""
    from broker_emulator.testing import Emulator

    with Emulator() as emulator:
        yield emulator


@pytest.fixture
def relay_workspace(relay_emulator: "Emulator") -> Iterator["RelayWorkspace"]:
    """An empty workspace of this test's own. The nodes that it serves are stopped when the test ends."""
    with relay_emulator.workspace() as workspace:
        yield workspace


@pytest.fixture
def crewx_bridge(relay_workspace: "RelayWorkspace") -> "Bridge":
    """A real Bridge daemon in a temporary home, enrolled in `relay_workspace`, with one approved folder."""
    bridge = relay_workspace.bridge()
    bridge.start()
    return bridge
