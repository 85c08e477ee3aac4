"""Limits on what all clients together can have the emulator keep in memory."""

from dataclasses import dataclass

MOST_SOCKETS = 10_000


@dataclass(slots=True)
class Budget:
    """Bytes that are waiting. Past the limit, only those who hold a lot are refused."""

    used: int = 0

    LIMIT = 256 * 1024 * 1024
    LITTLE = 64 * 1024

    def refuses(self, held: int) -> bool:
        """For one who now holds that much."""
        return self.used > self.LIMIT and held > self.LITTLE
