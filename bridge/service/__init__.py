"""Bridge as a user's service: a systemd user unit, or a launchd agent."""
