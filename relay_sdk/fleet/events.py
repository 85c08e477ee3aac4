"""A node's log events. Inputs, outputs, tokens and checkout paths are never among them."""

import logging
from collections.abc import Callable
from contextlib import suppress

from relay_sdk.wire.names import mask_tokens

Callback = Callable[[str], object]


class Events:
    """Goes to the logger if there is one, else to the callbacks, else nowhere."""

    def __init__(
        self,
        node: str,
        mask: Callable[[str], str],
        logger: logging.Logger | None,
        log: Callback | None,
        warn: Callback | None,
    ) -> None:
        self.node = node
        self._mask = mask
        self._logger = logger
        self._log = log
        self._warn = warn

    def debug(self, event: str, message: str, **fields: object) -> None:
        self._emit(logging.DEBUG, event, message, fields)

    def info(self, event: str, message: str, **fields: object) -> None:
        self._emit(logging.INFO, event, message, fields)

    def warn(self, event: str, message: str, **fields: object) -> None:
        self._emit(logging.WARNING, event, message, fields)

    def scrub(self, text: str) -> str:
        """Also mends text that is not valid Unicode, such as an undecodable file name in an error."""
        return mask_tokens(self._mask(text)).encode(errors="backslashreplace").decode()

    def _emit(self, level: int, event: str, message: str, fields: dict[str, object]) -> None:
        if self._logger is not None:
            if self._logger.isEnabledFor(level):
                fields = {key: self.scrub(value) if isinstance(value, str) else value for key, value in fields.items()}
                self._logger.log(level, self.scrub(message), extra={"event": event, "node": self.node, **fields})
        elif callback := self._warn if level >= logging.WARNING else self._log:
            with suppress(Exception):  # a broken callback, such as print to a closed pipe, must not lose a result
                callback(self.scrub(message))
