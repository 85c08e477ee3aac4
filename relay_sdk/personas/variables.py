"""A persona's inputs, and its references to the node's environment."""

import os
import re
from collections.abc import Mapping

from relay_sdk.harness.redaction import SECRET_NAME
from relay_sdk.personas.errors import PersonaError
from relay_sdk.personas.model import Persona

_IN_PROMPT = re.compile(r"\$\{([A-Z_][A-Z0-9_]*)\}|\$([A-Z_][A-Z0-9_]*)")
_IN_VALUE = re.compile(r"\$\{([A-Za-z_]\w*)\}|\A\$([A-Za-z_]\w*)\Z")
_NODES_OWN = re.compile(r"(AGENT_)?RELAY_(\w+_)?(KEY|TOKEN)|BROKER_EMULATOR_ADMIN_TOKEN")
"""A worker never gets these, whatever its persona asks for."""


class Unset(Exception):
    """Its argument is the variable's name."""


class Variables:
    def __init__(self, persona: Persona, given: Mapping[str, str]) -> None:
        """An input is what the caller gave, else its variable on this machine, else its default."""
        if unknown := given.keys() - persona.inputs.keys():
            known = f"It has {', '.join(persona.inputs)}" if persona.inputs else "It has none"
            raise PersonaError("missing_input", f"{persona.id} has no input {min(unknown)[:100]!r}. {known}.")
        self.secrets: list[str] = []
        self.inputs: dict[str, str] = {}
        self.exported: dict[str, str] = {}
        self._from_caller: set[str] = set()
        for name, input in persona.inputs.items():
            variable = input.env or name
            value = given.get(name) or self._ambient(variable) or input.default
            if value is None and not input.optional:
                remedy = f"Pass it in `inputs`, or set {variable} on the node."
                raise PersonaError("missing_input", f"{persona.id} needs the input {name}. {remedy}")
            self.inputs[name] = self.exported[variable] = value or ""
            if given.get(name):
                self._from_caller.add(variable)

    def in_prompt(self, text: str) -> str:
        return _IN_PROMPT.sub(lambda found: self.inputs.get(found[1] or found[2], found[0]), text)

    def in_value(self, text: str, *, picks_program: bool = False) -> str:
        """A whole `$NAME`, or `${NAME}` anywhere. Raises Unset."""

        def value_of(found: re.Match[str]) -> str:
            name = found[1] or found[2]
            if picks_program and name in self._from_caller:
                problem = f"A caller cannot set {name}, which is part of an MCP server's command or URL"
                raise PersonaError("not_allowed", f"{problem}. Set it on the node.")
            if value := self.exported.get(name) or self._ambient(name):
                return value
            raise Unset(name)

        return _IN_VALUE.sub(value_of, text)

    def _ambient(self, name: str) -> str | None:
        value = None if _NODES_OWN.fullmatch(name) else os.environ.get(name)
        if value and SECRET_NAME.search(name):
            self.secrets.append(value)
        return value or None
