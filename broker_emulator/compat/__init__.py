"""`broker-emulator compat`: real clients against each server generation, and through an upgrade and a rollback."""
