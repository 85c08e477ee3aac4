"""AgentWorkforce personas: finds one, and turns it into a harness's launch."""

from relay_sdk.personas.errors import PersonaError
from relay_sdk.personas.launching import Prepared, prepare
from relay_sdk.personas.model import Persona
from relay_sdk.personas.registry import Registry, Resolved

__all__ = ["Persona", "PersonaError", "Prepared", "Registry", "Resolved", "prepare"]
