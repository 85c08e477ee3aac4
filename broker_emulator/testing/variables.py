"""The environment that points Agent Relay clients at an emulator."""


def client_variables(url: str, api_key: str) -> dict[str, str]:
    """Every spelling that some client reads, so that an inherited value cannot send it to a real workspace."""
    return {
        "RELAY_BASE_URL": url,
        "RELAYCAST_BASE_URL": url,
        "RELAY_WORKSPACE_KEY": api_key,
        "AGENT_RELAY_WORKSPACE_KEY": api_key,
        "RELAY_API_KEY": api_key,
        "AGENT_RELAY_TELEMETRY_DISABLED": "1",
    }
