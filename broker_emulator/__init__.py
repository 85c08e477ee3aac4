"""A local Agent Relay broker, with its command line and pytest harness."""
