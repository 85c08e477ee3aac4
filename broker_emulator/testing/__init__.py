"""Run an emulator inside a test or a script. The pytest fixtures are built on these."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from broker_emulator.testing.bridge import Bridge
    from broker_emulator.testing.container import EmulatorContainer
    from broker_emulator.testing.emulator import AttachedEmulator, Emulator
    from broker_emulator.testing.handlers import HandlerCall, call_handler
    from broker_emulator.testing.workspace import RelayWorkspace, ServedNode

__all__ = [
    "AttachedEmulator",
    "Bridge",
    "Emulator",
    "EmulatorContainer",
    "HandlerCall",
    "RelayWorkspace",
    "ServedNode",
    "call_handler",
]
_MODULES = {"Bridge": "bridge", "EmulatorContainer": "container"}
_MODULES |= {
    "AttachedEmulator": "emulator",
    "Emulator": "emulator",
    "HandlerCall": "handlers",
    "call_handler": "handlers",
}


def __getattr__(name: str) -> Any:
    """Imported on first use: pytest loads this package in every project where Relay Lab is installed."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES.get(name, 'workspace')}"), name)
