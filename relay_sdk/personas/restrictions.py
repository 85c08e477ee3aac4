"""What a persona may do. A restriction that its harness cannot enforce is refused, never dropped."""

from relay_sdk.harness import LEVELS, Level
from relay_sdk.personas.errors import PersonaError
from relay_sdk.personas.model import HarnessSettings, Mount, Permissions, Persona

_STATED: dict[object, Level] = {
    "read-only": "read_only",
    "plan": "read_only",
    "workspace-write": "standard",
    "default": "standard",
    "acceptEdits": "standard",
    "danger-full-access": "full_access",
    "bypassPermissions": "full_access",
    True: "full_access",
    False: "standard",
}


def level_of(persona: Persona, ceiling: Level, asked: Level | None) -> Level:
    """The strictest level that the persona or the caller states, and `standard` if neither does."""
    settings = persona.harness_settings or HarnessSettings()
    mode = (persona.permissions or Permissions()).mode
    stated = (settings.sandbox_mode, settings.dangerously_bypass_approvals_and_sandbox, mode)
    levels: list[Level] = [_STATED[each] for each in stated if each is not None] + ([asked] if asked else [])
    level = min(levels, key=LEVELS.index) if levels else "standard"
    if level == "full_access" != ceiling:
        remedy = 'The node\'s owner can permit that with max_permission="full_access", or a caller can ask for less.'
        raise PersonaError("not_allowed", f"{persona.id} asks to run with no sandbox or approvals. {remedy}")
    return min(level, ceiling, key=LEVELS.index)


def allow_rules(persona: Persona, level: Level, ceiling: Level, warnings: list[str]) -> tuple[str, ...]:
    """A rule such as `Bash(*)` or `Edit(/**)` reaches past the level, so it needs the same consent as full access."""
    rules = (persona.permissions or Permissions()).allow
    kept = [rule for rule in rules if rule.startswith("mcp__") or (ceiling == "full_access" and level != "read_only")]
    if dropped := [rule for rule in rules if rule not in kept]:
        warnings.append(f"These allow rules would widen {level}, and were left out: {', '.join(dropped)}")
    return tuple(kept)


def deny_rules(persona: Persona, level: Level) -> tuple[str, ...]:
    """Claude's rules, with the mount's patterns among them."""
    mount = persona.mount if persona.mount and persona.mount.enabled else Mount()
    hidden, frozen = mount.ignored_patterns, [] if level == "read_only" else mount.readonly_patterns
    if negated := [pattern for pattern in hidden + frozen if pattern.startswith("!")]:
        raise PersonaError("not_allowed", f"The mount pattern {negated[0]!r} cannot be enforced. List what is denied.")
    rules = [f"Read({_anchored(pattern)})" for pattern in hidden]
    rules += [f"Edit({_anchored(pattern)})" for pattern in hidden + frozen]
    shell = ["Bash"] if rules else []  # it would go round them
    return (*(persona.permissions or Permissions()).deny, *rules, *shell)


def _anchored(pattern: str) -> str:
    """To claude, a leading / means the folder of its settings file."""
    return f".{pattern}" if pattern.startswith("/") else pattern
