"""The pytest fixtures, markers and options. Nothing else is imported until a test asks for one."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from broker_emulator.testing import Bridge, Emulator, RelayWorkspace

_SERVICES = ("relay", "crewx")
_DEPARTURE = "hosted would differ"
_LISTED_TESTS = 5
_WORKSPACE = pytest.StashKey["RelayWorkspace"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("relaylab", "Relay Lab")
    group.addoption("--relay-url", metavar="URL", help="Use the emulator that is running there.")
    group.addoption("--relay-db", metavar="DB", help="Keep the emulator's data in this file or PostgreSQL database.")
    group.addoption("--relay-container", metavar="IMAGE", nargs="?", const="", help="Run the emulator in Docker.")


def pytest_configure(config: pytest.Config) -> None:
    for service in _SERVICES:
        config.addinivalue_line("markers", f"{service}_profiles(*names): run under each of them, or under all")
    if sum(config.getoption(f"relay_{name}") is not None for name in ("url", "db", "container")) > 1:
        raise pytest.UsageError("Give only one of --relay-url, --relay-db and --relay-container")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    for service in _SERVICES:
        if metafunc.definition.get_closest_marker(f"{service}_profile") and "relay_emulator" in metafunc.fixturenames:
            pytest.fail(f"The marker on {metafunc.definition.name} should be {service}_profiles, with an s", False)
        if marker := metafunc.definition.get_closest_marker(f"{service}_profiles"):
            from broker_emulator.core.profile_names import PROFILE_NAMES

            known, fixture = PROFILE_NAMES[service], f"{service}_profile"
            if marker.kwargs or any(name not in known for name in marker.args):
                slip = f"{metafunc.definition.name} has {marker.kwargs or marker.args}"
                pytest.fail(f"{service}_profiles takes any of {', '.join(known)} as its arguments, and {slip}", False)
            if fixture in metafunc.fixturenames:
                metafunc.parametrize(fixture, marker.args or known)
            elif "relay_emulator" in metafunc.fixturenames:
                remedy = f"Use relay_workspace, or pass the fixture {fixture} to relay_emulator.workspace()"
                pytest.fail(f"{service}_profiles would have no effect on {metafunc.definition.name}. {remedy}", False)


@pytest.fixture
def relay_profile() -> str:
    """The Relay profile that `relay_workspace` starts with. The marker `relay_profiles` sets it."""
    return "compatible"


@pytest.fixture
def crewx_profile() -> str:
    """The CrewX profile that `relay_workspace` starts with. The marker `crewx_profiles` sets it."""
    return "current"


@pytest.fixture(scope="session")
def relay_emulator(pytestconfig: pytest.Config) -> Iterator["Emulator"]:
    """One emulator for the whole test run. Without an option it is in memory, on a free port."""
    from broker_emulator import testing

    url, db, image = (pytestconfig.getoption(f"relay_{name}") for name in ("url", "db", "container"))
    emulator: Emulator
    if url is not None:
        emulator = testing.AttachedEmulator(url)
    elif image is not None:
        emulator = testing.EmulatorContainer(image=image) if image else testing.EmulatorContainer()
    else:
        emulator = testing.Emulator(db=db or ":memory:")
    with emulator:
        yield emulator


@pytest.fixture
def relay_workspace(
    request: pytest.FixtureRequest, relay_emulator: "Emulator", relay_profile: str, crewx_profile: str
) -> Iterator["RelayWorkspace"]:
    """An empty workspace of this test's own. The nodes that it serves are stopped when the test ends."""
    with relay_emulator.workspace(relay_profile=relay_profile, crewx_profile=crewx_profile) as workspace:
        request.node.stash[_WORKSPACE] = workspace
        yield workspace
        del request.node.stash[_WORKSPACE]


@pytest.fixture
def crewx_bridge(relay_workspace: "RelayWorkspace") -> "Bridge":
    """A real Bridge daemon in a temporary home, enrolled in `relay_workspace`, with one approved folder."""
    bridge = relay_workspace.bridge()
    bridge.start()
    return bridge


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    try:
        yield
    finally:
        departures, unfired = item.stash[_WORKSPACE].review() if _WORKSPACE in item.stash else ([], [])
        item.user_properties += [(_DEPARTURE, note) for note in departures]  # these reach xdist's controller
    if unfired:
        listed = "".join(f"\n  {fault}" for fault in unfired)
        remedy = "Mend its pattern, or add it with optional=True."
        pytest.fail(f"A fault never fired, so the test did not meet it:{listed}\n{remedy}", pytrace=False)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    tests: dict[object, list[str]] = {}
    for report in [*terminalreporter.stats.get("passed", []), *terminalreporter.stats.get("failed", [])]:
        for name, note in getattr(report, "user_properties", []):
            if name == _DEPARTURE:
                tests.setdefault(note, []).append(report.nodeid)
    if tests:
        terminalreporter.section("where hosted Agent Relay would differ")
    for note, ids in tests.items():
        shown = sorted(ids)[: None if terminalreporter.verbosity > 0 else _LISTED_TESTS]
        more = [f"and {len(ids) - len(shown)} more (-v lists them)"] if len(ids) > len(shown) else []
        terminalreporter.line("\n  ".join([str(note), *shown, *more]))
