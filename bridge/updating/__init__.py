"""Updating this installation, from where it came from and by the tool that made it."""
