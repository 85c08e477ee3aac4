"""Where the broker is, and with which credentials to call it."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from relay_sdk.fleet import discovery
from relay_sdk.fleet.errors import ConfigurationError
from relay_sdk.fleet.home import default_home
from relay_sdk.wire.names import DEFAULT_URL


@dataclass(frozen=True)
class Settings:
    """A connection with its gaps filled."""

    url: str
    home: Path
    api_key: str | None = field(repr=False)
    node_token: str | None = field(repr=False)
    node_id: str | None
    agent_token: str | None = field(repr=False)


@dataclass(frozen=True)
class Connection:
    """What is left out comes from the environment, and then from the local emulator's discovery file.

    Credentials are taken as a set. Giving one here sets the environment's aside, and so does a `url` other than
    `RELAY_BASE_URL`: a token is never paired with another identity's id or sent to another server.
    """

    url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    node_token: str | None = field(default=None, repr=False)
    node_id: str | None = None
    home: Path | str | None = None
    """Where state is kept. The default is `RELAYLAB_HOME`, or the user's data folder."""
    agent_token: str | None = field(default=None, repr=False)
    """`Workspace` acts as this agent. With it, the local emulator's key is not looked for."""

    def resolve(self) -> Settings:
        ambient_url = _variable("RELAY_BASE_URL")
        url = _checked_url(self.url or ambient_url or DEFAULT_URL)
        home = Path(self.home) if self.home else default_home()
        settings = Settings(url, home, self.api_key, self.node_token, self.node_id, self.agent_token)
        same_server = discovery.canonical((ambient_url or url).rstrip("/")) == discovery.canonical(url)
        if not (self.api_key or self.node_token or self.agent_token) and (same_server or not self.url):
            key, token, agent = map(_variable, ("RELAY_WORKSPACE_KEY", "RELAY_NODE_TOKEN", "RELAY_AGENT_TOKEN"))
            settings = Settings(url, home, key, token, self.node_id or _variable("RELAY_NODE_ID"), agent)
        if not (settings.api_key or settings.agent_token) and (emulator := discovery.find(home, url)):
            settings = replace(settings, api_key=emulator.api_key)
        tokens = {"workspace key": settings.api_key, "node token": settings.node_token}
        for name, token in (tokens | {"agent token": settings.agent_token}).items():
            if token is not None and not (token.isascii() and token.isprintable() and " " not in token):
                raise ConfigurationError(f"The {name} holds white space or other characters that no token has")
        return settings


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        scheme = {"ws": "http", "wss": "https"}.get(parts.scheme, parts.scheme)
        if scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username:
            return f"{scheme}://{parts.netloc}{parts.path}".rstrip("/")
    except ValueError:
        pass
    raise ConfigurationError(f"{url.rpartition('@')[2]!r} is not a broker's URL. One looks like {DEFAULT_URL}.")
