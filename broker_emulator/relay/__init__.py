"""The Agent Relay broker: `/v1`."""
