"""What travels between Agent Relay clients and a broker: frames, HTTP shapes and limits. No I/O."""
