"""Finding an emulator that is running on this machine."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from broker_emulator.testing.control import ADMIN_TOKEN, Control, locate
from relay_sdk.fleet import BrokerUnreachable, ConfigurationError, Connection, FleetError, discovery
from relay_sdk.fleet.discovery import Discovery


@contextmanager
def find_running(url: str | None) -> Iterator[tuple[Discovery, Control]]:
    """The one at `url`; or else the one at RELAY_BASE_URL; or else the last started that still answers."""
    settings = Connection(url).resolve()
    known = discovery.every(settings.home)
    preferred = [each for each in known if each.is_at(settings.url)] if url or os.environ.get("RELAY_BASE_URL") else []
    for emulator in preferred if url else preferred + known:
        with closing(Control(emulator.url, emulator.admin_token)) as control:
            if _answers(control, emulator):
                yield emulator, control
                return
    remedy = "`broker-emulator serve` starts one."
    if url:
        remedy += f" For one in a container or on another machine, run this there, or set {ADMIN_TOKEN}."
    raise BrokerUnreachable(f"No emulator of yours is running{f' at {url}' if url else ''}. {remedy}")


@contextmanager
def find_workspace(url: str | None, wanted: str | None) -> Iterator[tuple[Control, str]]:
    """The id of the workspace with that id or slug, or of the default one.

    These commands change things, so they never fall back from the emulator that is named to another.
    """
    url = url or os.environ.get("RELAY_BASE_URL") or None
    with ExitStack() as stack:
        if url is not None and os.environ.get(ADMIN_TOKEN):
            control = stack.enter_context(closing(Control(*locate(url))))
        else:
            _, control = stack.enter_context(find_running(url))
        for each in control.call("GET")["workspaces"]:
            if wanted in (each["id"], each["slug"]) or (wanted is None and each["is_default"]):
                yield control, each["id"]
                return
        raise ConfigurationError(f"{control.url} has no {f'workspace {wanted!r}' if wanted else 'default workspace'}")


def _answers(control: Control, emulator: Discovery) -> bool:
    with suppress(FleetError):
        control.call("GET", f"/{emulator.workspace_id}")
        return True
    return False
