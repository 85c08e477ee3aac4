"""Agents: their identity, their presence, and the node that hosts each."""
