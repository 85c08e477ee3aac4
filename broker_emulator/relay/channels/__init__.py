"""Channels and their members."""
