"""Triggers: channel messages that invoke actions."""
