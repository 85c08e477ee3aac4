"""Limits on what all clients together can have the emulator keep in memory."""

MOST_SOCKETS = 10_000

MOST_WAITING_BYTES = 256 * 1024 * 1024
"""In unread frames; and as much again in large requests that are under way."""

SMALL_BODY_BYTES = 64 * 1024
"""A request up to this size is not counted."""
