"""The formats and destinations of `node up`'s log."""

import json
import logging
import logging.handlers
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from relay_sdk.cli.console import printable
from relay_sdk.fleet import ConfigurationError

LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warn": logging.WARNING, "error": logging.ERROR}
_FILE_BYTES = 10 * 1024 * 1024
_OLD_FILES = 3
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


@dataclass(frozen=True)
class LogOptions:
    file: Path | None
    level: str | None
    as_json: bool

    def logger(self) -> logging.Logger:
        """With no option given, only warnings are shown."""
        level = self.level or ("info" if self.file or self.as_json else "warn")
        logger = logging.Logger("relay_sdk.fleet", LEVELS[level])
        for handler in self._handlers():
            handler.setFormatter(_Format(self.as_json))
            logger.addHandler(handler)
        return logger

    def _handlers(self) -> list[logging.Handler]:
        if self.file is None:
            routine, warnings = logging.StreamHandler(sys.stdout), logging.StreamHandler(sys.stderr)
            routine.addFilter(lambda record: record.levelno < logging.WARNING)
            warnings.setLevel(logging.WARNING)
            return [routine, warnings]
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            rotate_at = _FILE_BYTES if not self.file.exists() or self.file.is_file() else 0
            return [logging.handlers.RotatingFileHandler(self.file, "a", rotate_at, _OLD_FILES, encoding="utf-8")]
        except OSError as error:
            raise ConfigurationError(f"Cannot write the log file {self.file}: {error.strerror}") from None


class _Format(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        ts = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        level = "WARN" if record.levelno == logging.WARNING else record.levelname
        fields = {key: value for key, value in vars(record).items() if key not in _STANDARD}
        message = record.getMessage()
        if self._as_json:
            return json.dumps({"ts": ts, "level": level, "component": "fleet", "msg": message, **fields})
        del fields["event"]
        traceback = fields.pop("traceback", "").rstrip()
        if fields.get("error") and fields["error"] in message:
            del fields["error"]
        pairs = [f"{key}={_quoted(str(value))}" for key, value in fields.items()]
        line = " ".join([ts, f"[{level}]", "[fleet]", message.replace("\n", "\\n"), *pairs])
        return printable(f"{line}\n{traceback}" if traceback else line)


def _quoted(value: str) -> str:
    return value if value.split() == [value] and '"' not in value else json.dumps(value, ensure_ascii=False)
