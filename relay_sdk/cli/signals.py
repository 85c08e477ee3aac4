"""How the long-running commands are stopped."""

import asyncio
import os
import signal
from collections.abc import Callable

from relay_sdk.cli.console import Exit


def on_stop_signals(stop: Callable[[], object]) -> None:
    """SIGINT or SIGTERM asks for a clean stop. A second SIGINT leaves at once."""
    loop = asyncio.get_running_loop()

    def interrupted() -> None:
        loop.add_signal_handler(signal.SIGINT, os._exit, Exit.INTERRUPTED)
        stop()

    loop.add_signal_handler(signal.SIGINT, interrupted)
    loop.add_signal_handler(signal.SIGTERM, stop)
