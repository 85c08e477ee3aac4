"""Finding an emulator that is running on this machine."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from broker_emulator.testing.control import Control
from relay_sdk.fleet import BrokerUnreachable, Connection, FleetError, discovery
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
    raise BrokerUnreachable(
        f"No emulator of yours is running{f' at {url}' if url else ''}. `broker-emulator serve` starts one."
    )


def _answers(control: Control, emulator: Discovery) -> bool:
    with suppress(FleetError):
        control.call("GET", f"/{emulator.workspace_id}/invocations", limit=1)
        return True
    return False
