"""Actions and their invocations, spawns and releases among them."""
