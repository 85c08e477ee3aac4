"""Asking for a worker: what a caller may say, what a node makes of it, and how its start is confirmed."""
