"""Names that both ends of the wire give a meaning to."""

import ipaddress
import re
from urllib.parse import urlsplit

DEFAULT_URL = "http://127.0.0.1:8787"
"""The local emulator's. No client defaults to a hosted service."""

EXTENSIONS_HEADER = "x-relay-lab-extensions"
"""The response header in which the emulator lists what it offers beyond the hosted protocol."""

WAIT = "wait"
"""Extension: `?wait_ms=` holds the answer until the invocation is finished."""

NODE_INVOKE_KEYS = "node-invoke-idempotency"
"""Extension: the node-addressed invoke honours `Idempotency-Key`."""

RUNS_ONCE = "relaylab.runs_once"
"""Capability metadata: the provider answers a repeated `action.invoke` without running it again."""

SIMULATED = "relaylab.simulated"
"""Capability metadata: no process is behind this capacity."""

HANDLER_UNAVAILABLE = "handler_unavailable"
"""As a result's whole error text, this hands the invocation back to the broker to place elsewhere."""

REPO_TAG = "repo:"

CURSOR = "relay:delivery-cursor-v1"
"""A capability with which a provider asks for an agent's deliveries only once it has named that agent."""

OWN_CAPACITY = "spawn:relaylab."
"""With a provider's name, the capability under which it takes the spawns that its own handlers ask for."""

HOSTING = "relaylab"
"""The key in a worker's metadata under which its node describes it."""

PERSONA_SPAWN = "spawn:persona"

GENERAL = "general"

_REPO_SEGMENT = re.compile(r"[A-Za-z0-9_.-]+")
_CHANNEL = re.compile(r"[a-z0-9][a-z0-9-]*")
_MENTION = re.compile(r"(?<!\S)@([A-Za-z0-9_-]+)")
_PREFIX = "(?:rk|at|nt|ot|wh)_live_|em_admin_|crw[ur]_|crwb_(?:enroll|machine)_"
_TOKEN = re.compile(rf"(\b(?:{_PREFIX})|(?:{_PREFIX})(?=[0-9a-f]{{8}}))[A-Za-z0-9_-]+")  # not chat_live_feed

CHANNEL_RULE = "lower-case letters, digits and hyphens, not starting with a hyphen"


def is_repo_key(key: str, *, owner_optional: bool = False) -> bool:
    """Whether `key` is `owner/name`."""
    segments = key.split("/")
    return (
        len(key) <= 201
        and len(segments) in ((1, 2) if owner_optional else (2,))
        and all(_REPO_SEGMENT.fullmatch(segment) and segment not in (".", "..") for segment in segments)
    )


def is_channel_name(name: str) -> bool:
    return _CHANNEL.fullmatch(name) is not None


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def mentions(text: str) -> list[str]:
    return list(dict.fromkeys(_MENTION.findall(text))) if "@" in text else []


def mask_tokens(text: str) -> str:
    """Leave only the prefix of each token in `text`."""
    if "_live_" not in text and "_admin_" not in text and "crw" not in text:  # much quicker than the search
        return text
    return _TOKEN.sub(r"\1***", text)
