"""Keeps credentials and local paths out of what a harness prints."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from relay_sdk.harness.launch import Launch, McpCommand
from relay_sdk.wire.names import mask_tokens

SECRET_NAME = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|AUTHORIZATION|(KEY|TOKEN|PASS|AUTH|COOKIE|DSN)S?(?![A-Z])", re.IGNORECASE
)
_KEY_SHAPE = re.compile(r"\b(sk-|xai-|gh[pousr]_|AIza|Bearer )[\w.*~+/=-]{12,}")
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
_FOLDERS = re.compile(r"(?:(?<![\w/.>~-])|(?<=file://))/[\w.@+-]+/(?:[\w.@+-]+(?: [\w.@+-]+){0,3}/)*")
_SHORTEST_SECRET = 8
"""A shorter value, such as `true`, would be found everywhere."""
_DIAGNOSTIC_CHARACTERS = 1500


class Redactor:
    def __init__(self, secrets: Iterable[str] = (), paths: Mapping[str, Path] | None = None) -> None:
        """Each of `paths` is replaced by its key."""
        lines = {line.strip() for secret in secrets for line in secret.splitlines()}  # output is read by the line
        self._secrets = sorted((line for line in lines if len(line) >= _SHORTEST_SECRET), key=len, reverse=True)
        spellings = {
            form: label for label, path in (paths or {}).items() for form in (str(path), os.path.realpath(path))
        }
        self._paths = sorted((item for item in spellings.items() if item[0] != os.sep), key=lambda item: -len(item[0]))

    @classmethod
    def for_launch(cls, launch: Launch, env: Mapping[str, str], scratch: Path) -> "Redactor":
        named = list(env.items())
        for server in launch.mcp_servers.values():
            named += (server.env if isinstance(server, McpCommand) else server.headers).items()
        secrets = [value for name, value in named if SECRET_NAME.search(name)]
        secrets += [value.removeprefix("Bearer ") for value in secrets]
        home = {"~": Path(env["HOME"])} if env.get("HOME") else {}
        return cls([*secrets, *launch.secrets], home | {"<scratch>": scratch, "<folder>": launch.folder})

    def answer(self, text: str) -> str:
        """Without the credentials that this run was given, and otherwise as it was."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return mask_tokens(text)

    def noise(self, text: str) -> str:
        """For a log on this machine: also without terminal codes, or anything that looks like a key."""
        return _KEY_SHAPE.sub(r"\1***", self.answer(_TERMINAL_CODES.sub("", text)))

    def without_paths(self, text: str) -> str:
        for path, label in self._paths:
            text = re.sub(rf"{re.escape(path)}(?![\w-])", label, text) if path in text else text
        return text

    def diagnostic(self, text: str) -> str:
        """For a server: also without any local path, and short. It is cut last, so that no cut splits a secret."""
        text = _FOLDERS.sub("<path>/", self.without_paths(self.noise(text)))
        half = _DIAGNOSTIC_CHARACTERS // 2
        return text.strip() if len(text) <= 2 * half else f"{text[:half]} [...] {text[-half:]}".strip()
