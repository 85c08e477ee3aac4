"""Harnesses that speak the Agent Client Protocol, as one process for the whole conversation."""
