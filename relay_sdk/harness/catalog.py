"""The harnesses that can be named.

The ACP entries are those of acpx 0.19.1. Where acpx would download one at launch, this runs its installed form, and
`package` is what to install.
"""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from relay_sdk.harness.errors import HarnessError

_OPENAI = ("OPENAI_*", "CODEX_HOME", "CODEX_API_KEY")
_ANTHROPIC = (
    *("ANTHROPIC_*", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_USE_*", "CLAUDE_CODE_DISABLE_*"),
    *("CLAUDE_CODE_MAX_*", "DISABLE_AUTOUPDATER", "DISABLE_ERROR_REPORTING"),
)
_GOOGLE = ("GEMINI_*", "GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION", "GOOGLE_GENAI_USE_VERTEXAI")
_ANY_MODEL = (
    *("OPENAI_*", "ANTHROPIC_*", *_GOOGLE, "OPENROUTER_API_KEY", "XAI_API_KEY", "MISTRAL_API_KEY", "GROQ_API_KEY"),
    "DEEPSEEK_API_KEY",
)


@dataclass(frozen=True)
class Harness:
    id: str
    title: str
    command: tuple[str, ...]
    variables: tuple[str, ...] = ()
    """Its own environment variables, which it inherits. A `*` matches anything."""
    package: str | None = None
    model_flag: str | None = None
    """Without one, a model is chosen through ACP's config options."""
    client_files: bool = False
    """Offer it ACP's file callbacks. fast-agent has no file tools without them, and gemini fails to write with them."""
    driver: Literal["acp", "native"] = "acp"


def _acp(id: str, title: str, command: str, *variables: str, **more: str | bool) -> Harness:
    return Harness(id, title, tuple(command.split()), variables, **more)  # type: ignore[arg-type]


_ANTIGRAVITY = "agy_acp_server.par" + ("" if sys.platform == "darwin" else " --uid=")

CATALOG: Mapping[str, Harness] = {
    entry.id: entry
    for entry in (
        _acp("pi", "Pi", "pi-acp", "PI_*", *_ANY_MODEL, package="pi-acp@^0.0.33"),
        _acp("codex", "Codex", "codex-acp", *_OPENAI, package="@agentclientprotocol/codex-acp@^1.1.5"),
        _acp(
            "claude",
            "Claude Code",
            "claude-agent-acp",
            *_ANTHROPIC,
            package="@agentclientprotocol/claude-agent-acp@^0.76.0",
        ),
        _acp("mux", "Mux", "mux acp", "MUX_*", *_ANY_MODEL, package="mux@^0.28.0"),
        _acp("kilocode", "Kilo Code", "kilo acp", "KILO*", *_ANY_MODEL, package="@kilocode/cli"),
        _acp("opencode", "OpenCode", "opencode acp", "OPENCODE_*", *_ANY_MODEL, package="opencode-ai"),
        _acp(
            "fast-agent",
            "Fast Agent",
            "fast-agent-mcp acp",
            *("FAST_AGENT_*", "GENERIC_*", *_ANY_MODEL),
            package="fast-agent-mcp",
            model_flag="--model",
            client_files=True,
        ),
        _acp("openclaw", "OpenClaw", "openclaw acp", "OPENCLAW_*"),
        _acp("gemini", "Gemini CLI", "gemini --acp", *_GOOGLE, package="@google/gemini-cli", model_flag="-m"),
        _acp("cursor", "Cursor", "cursor-agent acp", "CURSOR_API_KEY"),
        _acp("copilot", "GitHub Copilot", "copilot --acp --stdio", "COPILOT_*"),
        _acp("antigravity", "Google Antigravity", _ANTIGRAVITY, *_GOOGLE),
        _acp("devin", "Devin", "devin acp", "DEVIN_*"),
        _acp("droid", "Factory Droid", "droid exec --output-format acp", "FACTORY_*"),
        _acp("fx", "fx", "fx acp", "FX_*"),
        _acp("grok-build", "Grok Build", "grok agent stdio", "GROK_*", "XAI_API_KEY"),
        _acp("iflow", "iFlow", "iflow --experimental-acp", "IFLOW_*"),
        _acp("junie", "Junie", "junie --acp=true", "JUNIE_*"),
        _acp("kimi", "Kimi Code", "kimi acp", "KIMI_*"),
        _acp("kiro", "Kiro", "kiro-cli-chat acp", "KIRO_*"),
        _acp("mcode", "MCode", "mcode acp", "MCODE_*"),
        _acp("pool", "Poolside", "pool acp", "POOLSIDE_*"),
        _acp("qoder", "Qoder", "qodercli --acp", "QODER_*"),
        _acp("qwen", "Qwen Code", "qwen --acp", "QWEN_*", "DASHSCOPE_API_KEY", "OPENAI_*"),
        _acp("trae", "Trae", "traecli acp serve", "TRAE*"),
        _acp("zeroclaw", "ZeroClaw", "zeroclaw acp", "ZEROCLAW_*", *_ANY_MODEL),
    )
}

_NATIVE = (
    Harness("codex", "Codex", ("codex",), _OPENAI, "@openai/codex", driver="native"),
    Harness("claude", "Claude Code", ("claude",), _ANTHROPIC, "@anthropic-ai/claude-code", driver="native"),
    Harness("pi", "Pi", ("pi",), ("PI_*", *_ANY_MODEL), "@mariozechner/pi-coding-agent", driver="native"),
    Harness("openclaw", "OpenClaw", ("openclaw",), _ANY_MODEL, "openclaw", driver="native"),
)
_SCRIPTED = Harness(
    "scripted",
    "Scripted agent (no model)",
    (sys.executable, "-I", "-S", str(Path(__file__).with_name("scripted.py"))),
    client_files=True,
)

HARNESSES: Mapping[str, Harness] = {
    **{native.id: native for native in _NATIVE},
    **{f"acp:{id}": entry for id, entry in CATALOG.items()},
    "scripted": _SCRIPTED,
}
"""By full name."""

_ALIASES = {"factory-droid": "droid", "factorydroid": "droid", "grok": "grok-build"}


def find_harness(name: str) -> Harness:
    """By its full name. A catalog id that no native driver has needs no `acp:`."""
    wanted = name.strip().lower()
    id = wanted.removeprefix("acp:")
    found = HARNESSES.get(wanted) or CATALOG.get(_ALIASES.get(id, id))
    if found is None:
        known = ", ".join(dict.fromkeys(harness.id for harness in HARNESSES.values()))
        raise HarnessError("unknown_harness", f"There is no harness {name[:100]!r}. There are {known}.")
    return found


def acp_command(
    argv: Sequence[str | os.PathLike[str]], *, name: str | None = None, client_files: bool = False
) -> Harness:
    """Any other program that speaks ACP on its standard input and output."""
    if isinstance(argv, str) or not argv or not all(isinstance(item, str | os.PathLike) for item in argv):
        raise HarnessError("invalid_setting", "An ACP command is a list, such as ['vibe-acp']. No shell reads it.")
    command = tuple(os.fspath(item) for item in argv)
    if os.sep in command[0]:  # it starts in another folder
        command = (str(Path(command[0]).expanduser().absolute()), *command[1:])
    name = name or Path(command[0]).name
    return Harness(name, name, command, client_files=client_files)
